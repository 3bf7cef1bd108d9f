"""The HTTP API. It answers every path under `v1/` and `v2/`, so include it after your own."""

from django.urls import re_path

from django_idemmail.api import routes
from django_idemmail.api.emailit.base import EmailitViewSet
from django_idemmail.api.emailit.schema import SchemaViewSet
from django_idemmail.api.frontmail.base import FrontmailViewSet
from django_idemmail.tracking import urls as tracking_urls

app_name = "idemmail"
urlpatterns = [
    *tracking_urls.urlpatterns,
    # Clients do not follow a redirect with a POST, so a trailing slash is simply accepted.
    *routes.patterns(ending="/?"),
    re_path(r"^v2/openapi\.json$", SchemaViewSet.as_view({"get": "retrieve"}), name="openapi"),
    re_path(r"^v2(?:/|$)", EmailitViewSet.unknown_route()),
    re_path(r"^v1(?:/|$)", FrontmailViewSet.unknown_route()),
]
