"""The routes of both protocols."""

from collections.abc import Callable
from typing import Any

from django.urls import re_path
from rest_framework.routers import DynamicRoute, Route, SimpleRouter

from django_idemmail.api.emailit import emails, resources, suppressions
from django_idemmail.api.frontmail import reading, sending

_VIEWSETS = {
    "v2/emails": emails.EmailViewSet,
    "v2/templates": resources.TemplateViewSet,
    "v2/domains": resources.DomainViewSet,
    "v2/api-keys": resources.ApiKeyViewSet,
    "v2/audiences": resources.AudienceViewSet,
    "v2/contacts": resources.ContactViewSet,
    "v2/suppressions": suppressions.SuppressionViewSet,
    "v1/messages": reading.MessageViewSet,
    "v1/templates": reading.TemplateViewSet,
}
_SINGLE_ROUTES = {
    "v1/send": (sending.SendViewSet, {"post": "send"}),
    "v1/send-batch": (sending.SendViewSet, {"post": "send_batch"}),
    "v1/history": (reading.MessageViewSet, {"get": "history"}),
}
# Emailit's SDKs update with POST, and some with PATCH.
_ON_ONE = {"get": "retrieve", "post": "update", "patch": "update", "delete": "destroy"}


class _Router(SimpleRouter):
    routes: list[Any] = [
        Route(
            "^{prefix}{trailing_slash}$", {"get": "list", "post": "create"}, "{basename}", False, {}
        ),
        Route("^{prefix}/{lookup}{trailing_slash}$", _ON_ONE, "{basename}-detail", True, {}),
        DynamicRoute(
            "^{prefix}/{lookup}/{url_path}{trailing_slash}$", "{basename}-{url_name}", True, {}
        ),
    ]


def patterns(*, ending: str, adapt: Callable[[Any], Any] = lambda cls: cls) -> list[Any]:
    """`ending` is a regular expression for what may follow a path. `adapt` may swap a viewset."""
    router = _Router()
    router.trailing_slash = ending
    for prefix, viewset in _VIEWSETS.items():
        router.register(prefix, adapt(viewset), basename=prefix.replace("/", "-"))
    singles = [
        re_path(f"^{path}{ending}$", adapt(viewset).as_view(actions), name=path.replace("/", "-"))
        for path, (viewset, actions) in _SINGLE_ROUTES.items()
    ]
    return [*singles, *router.urls]
