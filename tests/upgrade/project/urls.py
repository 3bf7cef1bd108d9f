from uuid import uuid4

from django.contrib import admin
from django.db import transaction
from django.urls import include, path
from rest_framework.decorators import api_view
from rest_framework.response import Response

from django_idemmail.api import idempotent


def place_order(request):
    """Each run answers differently."""
    return Response({"order": uuid4(), "note": "žluť"}, 201, headers={"Location": f"/{uuid4()}"})


order = api_view(["POST"])(idempotent(place_order))
urlpatterns = [
    path("admin/", admin.site.urls),
    path("order", order),
    path("atomic-order", transaction.atomic(order)),
    path("tenant-order", api_view(["POST"])(idempotent(scope=lambda request: "a")(place_order))),
    path("", include("django_idemmail.urls")),
]
