from datetime import datetime
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils.http import urlsafe_base64_decode, urlsafe_base64_encode
from rest_framework import serializers

from django_idemmail import templating
from django_idemmail.api import fields, matching, statuses, wire
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.frontmail.base import FrontmailViewSet, identity, status_token
from django_idemmail.api.views import Answer
from django_idemmail.models import Email, Event, Report, Status, Template

_ENDINGS = {Status.FAILED.value: "failed", Status.UNKNOWN.value: "unknown"}
_FILTERS = {
    "status": (matching.Choice(statuses.FRONTMAIL), "exact"),
    "from": (matching.Time("created_at"), "gte"),
    "to": (matching.Time("created_at"), "lte"),
    "q": (matching.Recipient(), "contains"),
}


class Cursor(fields.Line):
    """The time and id of the last item, so that new mail shifts no page."""

    @staticmethod
    def after(email: Email) -> str:
        return urlsafe_base64_encode(f"{wire.timestamp(email.created_at)} {email.pk}".encode())

    def to_internal_value(self, data: Any) -> Any:
        try:
            moment, pk = urlsafe_base64_decode(data).decode().split()
            return fields.Time().to_internal_value(moment), UUID(pk)
        except (ValueError, serializers.ValidationError):
            raise serializers.ValidationError("Use the `next_cursor` of a page.") from None


class MessageQuery(fields.Body):
    token = fields.Line(required=False, help_text="Its `status_token`, which is not needed.")


class HistoryQuery(fields.Body):
    limit = serializers.IntegerField(min_value=1, max_value=100, required=False)
    cursor = Cursor(required=False)
    status = fields.Line(required=False, help_text=f"One of {', '.join(statuses.FRONTMAIL)}.")
    template_id = fields.Line(required=False)
    service_id = fields.Line(required=False)
    from_ = fields.Line(required=False, help_text="The first date or time.")
    to = fields.Line(required=False, help_text="The last date or time.")
    q = fields.Line(required=False, help_text="Part of a recipient's address.")


def _summary(email: Email) -> dict[str, Any]:
    return identity(email) | {
        "template_id": email.template_id and f"tpl_{email.template_id.hex}",
        "service_id": f"svc_{email.service}" if email.service else None,
        "to": wire.bare(email.addresses.get("to", [])),
        "subject": email.subject,
        "created_at": wire.timestamp(email.created_at),
        "sent_at": wire.timestamp(email.sent_at),
    }


class MessageViewSet(FrontmailViewSet):
    sending_actions = ("retrieve",)
    query_actions = ("history", "retrieve")

    def retrieve(self, request: Any, id: str) -> Answer:
        """A message's status, and how it came to that."""
        email = self.email(id)
        query = fields.validated(MessageQuery, fields.single_values(request.query_params))
        if query.get("token") not in (None, status_token(email)):
            raise ApiError(Cause.NO_EMAIL, "The token is not this message's.")
        steps = self.db.rows(Event).filter(email_id=email.pk).exclude(kind=Event.Kind.ACCEPTED)
        events: list[tuple[datetime, str]] = [(email.created_at, "accepted")]
        events += steps.order_by("pk").values_list("at", "kind")
        events += self.db.rows(Report).filter(email=email).values_list("created_at", "outcome")
        if email.sent_at:
            events.append((email.sent_at, "sent"))
        if email.finished_at and email.status in _ENDINGS:
            events.append((email.finished_at, _ENDINGS[email.status]))
        events.sort(key=lambda event: event[0])
        shown = [{"type": kind, "at": wire.timestamp(at)} for at, kind in events]
        return Answer(_summary(email) | {"events": shown})

    def history(self, request: Any) -> Answer:
        """The workspace's messages, newest first."""
        query = fields.validated(HistoryQuery, fields.single_values(request.query_params))
        emails = self.emails().filter(self._conditions(query))
        size = query.get("limit", 25)
        found = list(emails.order_by("-created_at", "-pk")[: size + 1])
        cursor = Cursor.after(found[size - 1]) if len(found) > size else None
        return Answer({"items": list(map(_summary, found[:size])), "next_cursor": cursor})

    def _conditions(self, query: dict[str, Any]) -> Q:
        found = Q()
        if "cursor" in query:
            moment, pk = query["cursor"]
            found &= Q(created_at__lte=moment) & (Q(created_at__lt=moment) | Q(pk__lt=pk))
        if name := query.get("template_id"):  # History outlives a template, but not its alias.
            pk = wire.uuid_in(name, "tem", "tpl") or self.composer.template(name).pk
            found &= Q(template_id=pk)
        if name := query.get("service_id"):
            found &= Q(service=name.removeprefix("svc_"))
        for name, (field, condition) in _FILTERS.items():
            if name in query:
                found &= field.asked_for(name, condition, query[name])
        return found


class TemplateViewSet(FrontmailViewSet):
    query_actions = ()

    def list(self, request: Any) -> Answer:
        """The workspace's templates."""
        owned = self.db.rows(Template).filter(workspace_id=self.caller.workspace.pk)
        return Answer({"items": [_template(one) for one in owned.order_by("name", "pk")]})

    def retrieve(self, request: Any, id: str) -> Answer:
        """A template, by its id or alias."""
        return Answer(_template(self.composer.template(id)))


def _template(template: Template) -> dict[str, Any]:
    variables = templating.variables_in(*template.parts.values())
    return {
        "template_id": f"tpl_{template.pk.hex}",
        "alias": template.alias,
        "name": template.name,
        "params": [
            {"name": name, "type": "string", "required": required}
            for name, required in variables.items()
        ],
    }
