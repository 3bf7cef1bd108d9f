"""The shapes that every route of Emailit's protocol shares."""

from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from rest_framework import serializers

from django_idemmail.accept.requests import Dialect
from django_idemmail.api import fields, wire
from django_idemmail.api.emailit import shapes
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.views import Answer, ProtocolViewSet
from django_idemmail.models import Source


class PageQuery(fields.Body):
    page = serializers.IntegerField(min_value=1, max_value=1_000_000, required=False)
    limit = serializers.IntegerField(min_value=1, max_value=100, required=False)
    order = serializers.ChoiceField(["asc", "desc"], required=False)
    search = fields.Line(required=False)


class EmailitViewSet(ProtocolViewSet):
    dialect = Dialect(
        Source.EMAILIT, lambda email: wire.dumps(shapes.accepted(email)), refuses_differences=False
    )
    page_size = 10
    query_class: type[PageQuery] = PageQuery

    def refusal(self, error: ApiError) -> Answer:
        status = error.cause.emailit_status
        if error.cause is Cause.INVALID_KEY:  # Emailit's body has nothing else.
            answer = Answer({"error": error.title}, status)
            answer["Idempotency-Key-Problem"] = str(error).encode("ascii", "backslashreplace")
            return answer
        body = {"error": error.title, "message": str(error), "statusCode": status, **error.details}
        if error.title == Cause.INVALID.title:
            body["validation_errors"] = error.problems
        if status == 429:
            body["retry_after"] = error.retry_after
        return Answer(body, status)

    def query(self) -> dict[str, Any]:
        given = {
            name.replace("status.exact", "status"): value
            for name, value in self.request.query_params.items()
            if value
        }
        # Ignoring a filter would give a wrong list that looks right.
        for name, value in given.items():
            if "." in name or "[" in name or (name == "sort" and value != "created_at"):
                raise ApiError(Cause.INVALID, f"{name[:100]}: Lists cannot do this here.")
        return fields.validated(self.query_class, given)

    def page(
        self, rows: QuerySet[Any], query: dict[str, Any], show: Callable[[Any], Any]
    ) -> Answer:
        number, size = query.get("page", 1), query.get("limit", self.page_size)
        rows = rows.order_by("created_at", "pk")
        rows = rows if query.get("order") == "asc" else rows.reverse()
        found = list(rows[(number - 1) * size : number * size + 1])

        def link(page: int) -> str:
            params = self.request.query_params.copy()
            params["page"], params["limit"] = str(page), str(size)
            return f"{self.request.path}?{params.urlencode()}"

        return Answer(
            {
                "data": [show(row) for row in found[:size]],
                "next_page_url": link(number + 1) if len(found) > size else None,
                "previous_page_url": link(number - 1) if number > 1 else None,
            }
        )
