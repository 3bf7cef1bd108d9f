"""One view with one INSERT: bare, behind our decorator, and behind drf-idempotency's."""

from django.http import HttpResponse
from django.urls import include, path
from drf_idempotency.decorators import idempotent as their_idempotent
from rest_framework.decorators import api_view
from rest_framework.response import Response

from benchmarks.api_site.models import Payment
from django_idemmail.api import idempotent


def pay(request):
    payment = Payment.objects.create(amount=request.data["amount"])
    return Response({"id": payment.pk, "amount": payment.amount}, status=201)


def do_nothing(request):
    return HttpResponse(b"{}", status=201)


urlpatterns = [
    path("empty", api_view(["POST"])(do_nothing)),
    path("bare", api_view(["POST"])(pay)),
    path("ours", api_view(["POST"])(idempotent(pay))),
    # It works only outside the DRF view, so its replays skip DRF, authentication included.
    path("theirs", their_idempotent()(api_view(["POST"])(pay))),
    path("", include("django_idemmail.urls")),
]
