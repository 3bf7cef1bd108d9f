"""The addresses that get none of a workspace's mail."""

from typing import Any

from django_idemmail.api import fields, wire
from django_idemmail.api.emailit import lists
from django_idemmail.api.emailit.resources import ResourceViewSet
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.models import Suppression
from django_idemmail.models.suppression import expired, listed_form


class SuppressionBody(fields.Body):
    email = fields.Line()
    type = fields.Line(required=False, help_text="A label. Every type stops all mail.")
    reason = fields.Text(required=False, allow_blank=True, max_length=1000)
    keep_until = fields.Time(required=False)


class SuppressionViewSet(ResourceViewSet):
    model, object_name, body_class = Suppression, "suppression", SuppressionBody
    listing, unique_by = lists.SUPPRESSIONS, "address"
    stored_form = staticmethod(listed_form)

    def values(self, row: Any) -> dict[str, Any]:
        plain = {"email": row.address, "type": row.type, "reason": row.reason}
        return plain | {"keep_until": wire.timestamp(row.keep_until)}

    def assign(self, row: Any, data: dict[str, Any]) -> None:
        super().assign(row, {name: value for name, value in data.items() if name != "email"})
        try:
            row.address = listed_form(data.get("email", row.address))
        except ValueError:
            raise ApiError(Cause.INVALID, "email: Enter a valid email address.") from None

    def store(self, row: Any, data: dict[str, Any], **options: Any) -> dict[str, Any]:
        # A 409 would tell the client that the address is suppressed, when it no longer is.
        self.owned().filter(expired(), address=row.address).exclude(pk=row.pk).delete()
        return super().store(row, data, **options)
