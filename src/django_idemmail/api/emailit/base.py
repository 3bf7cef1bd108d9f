"""The shapes that every route of Emailit's protocol shares."""

from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet

from django_idemmail.api import wire
from django_idemmail.api.emailit import shapes
from django_idemmail.api.emailit.listing import Listing
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.sending import Protocol
from django_idemmail.api.views import Answer, ProtocolViewSet
from django_idemmail.models import Source


class EmailitViewSet(ProtocolViewSet):
    protocol = Protocol(
        Source.EMAILIT, lambda email: wire.dumps(shapes.accepted(email)), refuses_differences=False
    )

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

    def page(self, listing: Listing, rows: QuerySet[Any], show: Callable[[Any], Any]) -> Answer:
        rows, number, size = listing.select(rows, self.request.query_params)
        found = list(rows[(number - 1) * size : number * size + 1])

        def link(page: int) -> str:
            params = self.request.query_params.copy()
            params.pop("per_page", None)
            params["page"], params["limit"] = str(page), str(size)
            return f"{self.request.path}?{params.urlencode()}"

        return Answer(
            {
                "data": [show(row) for row in found[:size]],
                "next_page_url": link(number + 1) if len(found) > size else None,
                "previous_page_url": link(number - 1) if number > 1 else None,
            }
        )
