import asyncio
import threading
from collections import Counter

from django import forms
from django.contrib.auth.models import Group
from django.contrib.auth.views import PasswordChangeView
from django.http import HttpResponse
from django.middleware.csrf import get_token
from django.urls import include, path
from django.views.generic import FormView

from tests.support.mail import message

_arrived, _arrival = Counter(), threading.Condition()


def meet(request):
    """Wait until `together` requests have come this far, each holding its connection."""
    together = int(request.GET.get("together", 0))
    with _arrival:
        _arrived[request.path] += 1
        _arrival.notify_all()
        _arrival.wait_for(lambda: _arrived[request.path] >= together, timeout=10)


def receipt(request):
    number = request.GET["number"]
    return message(f"Order {number}", key=f"order-{number}" if "named" in request.GET else None)


def page(request):
    count = Group.objects.count()
    meet(request)
    return HttpResponse(count)


def order(request):
    Group.objects.count()
    meet(request)
    sent = receipt(request).send()
    Group.objects.count()
    return HttpResponse(sent)


async def async_order(request):
    await Group.objects.acount()
    return HttpResponse(receipt(request).send())


async def threaded_order(request):
    await Group.objects.acount()
    await asyncio.to_thread(meet, request)
    return HttpResponse(await asyncio.to_thread(receipt(request).send))


class Answer(forms.Form):
    answer = forms.CharField()


class Poll(FormView):
    """Like a Wagtail form page: the notification holds the answers, and nothing of the visitor."""

    form_class, success_url = Answer, "/"

    def get(self, request):
        return HttpResponse(get_token(request))

    def form_valid(self, form):
        message("New answer", form.cleaned_data["answer"], key=self.request.GET.get("key")).send()
        return super().form_valid(form)


class ChangePassword(PasswordChangeView):
    success_url = "/"

    def form_valid(self, form):
        response = super().form_valid(form)
        message("Your password was changed").send()
        return response


urlpatterns = [
    path("page", page),
    path("order", order),
    path("async-order", async_order),
    path("threaded-order", threaded_order),
    path("poll", Poll.as_view()),
    path("password", ChangePassword.as_view()),
    path("", include("django_idemmail.urls")),
]
