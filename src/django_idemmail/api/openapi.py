"""The OpenAPI schema of both protocols. Only this module needs drf-spectacular."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.settings import SPECTACULAR_DEFAULTS, patched_settings
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse, extend_schema_field
from rest_framework.parsers import JSONParser
from rest_framework.renderers import JSONRenderer

from django_idemmail.api import fields, routes
from django_idemmail.api import openapi_answers as answers
from django_idemmail.api.emailit import emails, listing, lists, resources
from django_idemmail.api.emailit import sending as emailit
from django_idemmail.api.frontmail import reading
from django_idemmail.api.frontmail import sending as frontmail
from django_idemmail.keys import explicit
from django_idemmail.message import address_lists
from django_idemmail.models import Domain

_ADDRESS = answers.TEXT | {"example": "Ann Lee <ann@example.com>"}
_ADDRESS_LIST = answers.list_of(_ADDRESS) | {"maxItems": address_lists.MOST_ADDRESSES}
extend_schema_field({"oneOf": [_ADDRESS, _ADDRESS_LIST]})(fields.Addresses)
extend_schema_field({"oneOf": [_ADDRESS, _ADDRESS_LIST]})(fields.AddressesToFill)
extend_schema_field(answers.TEXT | {"format": "byte"})(fields.Base64)
extend_schema_field({"description": "Refused unless it is empty or off."})(fields.Unsupported)

_EMAILIT_KEY = answers.TEXT | {"pattern": f"^[A-Za-z0-9_-]{{1,{explicit.MAX_LENGTH}}}$"}
_FRONTMAIL_KEY = answers.TEXT | {"minLength": 1, "maxLength": frontmail.LONGEST_KEY}
# The project's own SPECTACULAR_SETTINGS describe its own API.
_SETTINGS = {
    **{
        name: value
        for name, value in SPECTACULAR_DEFAULTS.items()
        if not name.startswith(("SERVE_", "DEFAULT_GENERATOR"))
    },
    "TITLE": "django-idemmail",
    "DESCRIPTION": "Emailit's protocol under /v2, and Frontmail's under /v1.",
    "VERSION": "1",
    "POSTPROCESSING_HOOKS": [],
    "COMPONENT_SPLIT_PATCH": False,
    "APPEND_COMPONENTS": {"securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}}},
}


class BatchBody(fields.Body):
    messages = fields.Items(child=frontmail.MessageBody(), max_length=frontmail.LARGEST_BATCH)


@dataclass(frozen=True)
class _Operation:
    answer: answers.Schema
    statuses: tuple[int, ...] = (200,)
    body: Any = None
    query: list[Any] = field(default_factory=list)
    key: answers.Schema | None = None


def _list_query(table: listing.Listing) -> list[Any]:
    shorthands = [
        OpenApiParameter(name, str, description=f"The same as `{meaning}`.")
        for name, meaning in table.shorthands.items()
    ]
    return [listing.PageQuery, *shorthands]


def _resource_operations(view: type[resources.ResourceViewSet]) -> dict[str, _Operation]:
    one, body = answers.RESOURCES[view.object_name], view.body_class

    class Change(body):  # type: ignore[valid-type, misc]
        class Meta:
            ref_name = f"{view.model.__name__}Change"

        def get_fields(self) -> dict[str, Any]:
            found: dict[str, Any] = super().get_fields()
            for optional in found.values():
                optional.required = False
            return found

    return {
        "create": _Operation(one, (201,), body),
        "list": _Operation(answers.page_of(one), query=_list_query(view.listing)),
        "update": _Operation(one, body=Change),
        "destroy": _Operation(answers.DELETED),
        **dict.fromkeys(("retrieve", "publish", "verify"), _Operation(one)),
    }


_EMAILS_QUERY = _list_query(lists.emails(Domain.objects.none()))
_OPERATIONS: dict[type, dict[str, _Operation]] = {
    emails.EmailViewSet: {
        "create": _Operation(answers.ACCEPTED, (201, 200), emailit.SendBody, key=_EMAILIT_KEY),
        "forward": _Operation(answers.ACCEPTED, (201, 200), emailit.ForwardBody, key=_EMAILIT_KEY),
        "list": _Operation(answers.page_of(answers.SUMMARY), query=_EMAILS_QUERY),
        "content": _Operation(answers.BODY),
        "raw": _Operation(answers.RAW),
        "attachments": _Operation(answers.ATTACHMENTS),
        "update": _Operation(answers.DECIDED, body=emails.RescheduleBody),
        **dict.fromkeys(("retrieve", "meta"), _Operation(answers.DESCRIBED)),
        **dict.fromkeys(("cancel", "retry"), _Operation(answers.DECIDED)),
    },
    frontmail.SendViewSet: {
        "send": _Operation(answers.QUEUED, (202,), frontmail.MessageBody, key=_FRONTMAIL_KEY),
        "send_batch": _Operation(answers.BATCH, body=BatchBody, key=_FRONTMAIL_KEY),
    },
    reading.MessageViewSet: {
        "retrieve": _Operation(answers.MESSAGE, query=[reading.MessageQuery]),
        "history": _Operation(answers.HISTORY, query=[reading.HistoryQuery]),
    },
    reading.TemplateViewSet: {
        "list": _Operation(answers.TEMPLATES),
        "retrieve": _Operation(answers.TEMPLATE),
    },
}


class _ProtocolSchema(AutoSchema):
    @property
    def _operation(self) -> _Operation:
        view: Any = self.view
        operation: _Operation = view.operations[view.action]
        return operation

    def get_operation_id(self) -> str:
        view: Any = self.view
        version, noun = self.path.split("/")[1:3]
        name = f"{version}_{noun}_{view.action}".replace("-", "_")
        return f"{name}_by_patch" if self.method == "PATCH" else name

    def _is_list_view(self, serializer: Any = None) -> bool:
        return False  # A list is an object here, and is described in full.

    def get_tags(self) -> list[str]:
        return ["/".join(self.path.split("/")[1:3])]

    def get_auth(self) -> list[Any]:
        return [{"apiKey": []}]

    def get_override_parameters(self) -> list[Any]:
        parameters = list(self._operation.query)
        if "{id}" in self.path:
            parameters.append(OpenApiParameter("id", str, "path"))
        if self._operation.key:
            parameters.append(OpenApiParameter("Idempotency-Key", self._operation.key, "header"))
        return parameters

    def get_request_serializer(self) -> Any:
        return self._operation.body

    def get_response_serializers(self) -> Any:
        error = answers.EMAILIT_ERROR if self.path.startswith("/v2") else answers.FRONTMAIL_ERROR
        first, *replay = self._operation.statuses
        return {
            first: OpenApiResponse(self._operation.answer, "Done."),
            **{code: OpenApiResponse(self._operation.answer, "A replay.") for code in replay},
            "default": OpenApiResponse(error, "Refused. Nothing was stored or charged."),
        }


def _described(viewset: Any) -> type:
    class Described(viewset):
        schema = _ProtocolSchema()
        parser_classes, renderer_classes = [JSONParser], [JSONRenderer]
        operations = _OPERATIONS.get(viewset) or _resource_operations(viewset)

    return Described


@cache
def _schema() -> dict[str, Any]:
    patterns = routes.patterns(ending="", adapt=_described)
    with patched_settings(_SETTINGS):
        return dict(SchemaGenerator(patterns=patterns).get_schema(public=True))


def schema(base_url: str) -> dict[str, Any]:
    """`base_url` is where `django_idemmail.urls` is mounted."""
    return _schema() | {"servers": [{"url": base_url}]}
