"""What every route of both protocols does alike, whatever the project's DRF settings are."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from django.core.signals import got_request_exception
from django.db import Error, connections, transaction
from django.db.models import QuerySet
from django.http import HttpResponse
from django.utils.functional import cached_property
from django.utils.log import log_response
from django.views.decorators.debug import sensitive_variables
from rest_framework.exceptions import MethodNotAllowed
from rest_framework.viewsets import ViewSet

from django_idemmail import clock
from django_idemmail.accept.allowance import Allowance, seconds_left
from django_idemmail.api import fields, json_body, wire
from django_idemmail.api.authentication import authenticate
from django_idemmail.api.compose import Composer
from django_idemmail.api.errors import ApiError, Cause, drop_frames, explain
from django_idemmail.api.sending import Item, Protocol, Sender
from django_idemmail.database import Database
from django_idemmail.delivery import handoff
from django_idemmail.models import Email, Scope

logger = logging.getLogger("django_idemmail")


class Answer(HttpResponse):
    """JSON that calls `afterwards` once the server has sent it."""

    def __init__(self, data: Any, status: int = 200) -> None:
        body = data if isinstance(data, bytes) else wire.dumps(data)
        super().__init__(body, content_type="application/json", status=status)
        self["Content-Length"] = len(body)  # The client must not wait for the connection to end.
        self["Cache-Control"] = "no-store"
        self.afterwards: Callable[[], object] | None = None

    def close(self) -> None:
        # Before `request_finished`, which closes the database connection that this uses.
        afterwards, self.afterwards = self.afterwards, None
        try:
            if afterwards:
                with (db := Database()).with_autocommit():
                    db.after_commit(afterwards)
        except Exception:
            logger.exception("Delivery could not be started; deliver_emails takes over.")
        finally:
            super().close()


class ProtocolViewSet(ViewSet):
    protocol: ClassVar[Protocol]
    sending_actions: ClassVar[tuple[str, ...]] = ()
    """Those that a `sending` key may use."""
    body_actions: ClassVar[tuple[str, ...]] = ("create", "update")
    query_actions: ClassVar[tuple[str, ...]] = ("list",)
    """Those that read a body, and a query string. The others refuse every field there."""

    authentication_classes = permission_classes = throttle_classes = parser_classes = ()
    renderer_classes = ()
    metadata_class = versioning_class = None
    schema = None  # Keeps the routes out of the project's own schema.
    lookup_field, lookup_value_regex = "id", "[^/]+"

    allowance: Allowance | None = None
    afterwards: Callable[[], object] | None = None

    @classmethod
    def as_view(cls, *args: Any, **kwargs: Any) -> Any:
        view = super().as_view(*args, **kwargs)
        view.login_required = False  # type: ignore[attr-defined]
        for alias in connections:  # Key, email and charge have a commit of their own.
            transaction.non_atomic_requests(alias)(view)
        return view

    @sensitive_variables()
    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        # curl calls its JSON a form, and Django's error reports would quote a form's fields.
        request.content_type = "application/json"
        with Database().with_autocommit():
            return super().dispatch(request, *args, **kwargs)

    def initial(self, request: Any, *args: Any, **kwargs: Any) -> None:
        self.db = Database()
        self.caller = authenticate(self.db, request._request)
        if self.action not in self.action_map.values():
            raise MethodNotAllowed(request.method)
        if self.caller.scope != Scope.FULL and self.action not in self.sending_actions:
            raise ApiError(Cause.FORBIDDEN, "This needs an API key with the scope 'full'.")
        if self.action not in self.query_actions and request.META.get("QUERY_STRING"):
            fields.validated(fields.Body, fields.single_values(request.query_params))
        if self.action not in self.body_actions:
            fields.validated(fields.Body, self.body())

    def refusal(self, error: ApiError) -> Answer:
        """The error in this protocol's shape."""
        raise NotImplementedError

    def handle_exception(self, exc: Exception) -> Any:
        request = self.request._request
        error = self._explain(exc)
        answer = self.refusal(error)
        if error.retry_after is not None:
            answer["Retry-After"] = error.retry_after
        if answer.status_code == 401:
            answer["WWW-Authenticate"] = "Bearer"
        ours = error.cause in (Cause.INTERNAL, Cause.STORE_DOWN)
        # Left to Django, the 503 for a key in progress would be mailed to ADMINS.
        log_response(
            "%s: %s",
            answer.reason_phrase,
            request.path,
            response=answer,
            request=request,
            level="error" if ours else "warning",
            exception=exc if ours else None,
        )
        if not ours:
            drop_frames(exc)
        return answer

    def _explain(self, exc: Exception) -> ApiError:
        if error := explain(exc):
            return error
        if isinstance(exc, MethodNotAllowed):
            return ApiError(Cause.WRONG_METHOD, f"This route takes {self.headers['Allow']}.")
        if isinstance(exc, Error):
            message = "The database cannot be reached. Try again later with the same key."
            return ApiError(Cause.STORE_DOWN, message, retry_after=1)
        got_request_exception.send(sender=None, request=self.request._request)
        return ApiError(Cause.INTERNAL, "The server met an error, and has logged it.")

    @property
    def allowed_methods(self) -> list[str]:
        return [method.upper() for method in self.action_map]

    def finalize_response(self, request: Any, response: Any, *args: Any, **kwargs: Any) -> Any:
        response.afterwards = self.afterwards
        if self.allowance:
            for name, value in _limit_headers(self.allowance).items():
                response[name] = value
        return super().finalize_response(request, response, *args, **kwargs)

    def body(self) -> dict[str, Any]:
        return json_body.read_object(self.request._request)

    @cached_property
    def composer(self) -> Composer:
        return Composer(self.db, self.caller, self.protocol.source)

    def emails(self) -> QuerySet[Email]:
        """The workspace's emails or, for a `sending` key, those that it sent."""
        emails = self.db.rows(Email).filter(workspace_id=self.caller.workspace.pk)
        if self.caller.scope != Scope.FULL:
            emails = emails.filter(api_key_id=self.caller.key_id)
        return emails.defer("content")

    def email(self, public_id: str) -> Email:
        pk = wire.uuid_in(public_id, "em", "msg")
        if pk and (email := self.emails().filter(pk=pk).first()):
            return email
        raise ApiError(Cause.NO_EMAIL, f"This API key has no email {public_id[:100]!r}.")

    def take(self, items: Sequence[Item], *, forwarding: bool = False) -> None:
        self.allowance = Allowance(self.caller.workspace, forwarding=forwarding)
        if accepted := Sender(self.db, self.protocol, self.composer, self.allowance).send(items):
            self.afterwards = lambda: handoff.start(self.db, accepted)

    @staticmethod
    def answer_to(item: Item, *, first: int, replay: int) -> Answer:
        if item.refusal:
            raise item.refusal
        answer = Answer(item.answer, replay if item.replayed else first)
        if item.replayed:
            answer["Idempotent-Replayed"] = "true"
        if item.differs:
            answer["Idempotent-Request-Differs"] = "true"
        return answer

    @classmethod
    def unknown_route(cls) -> Callable[..., Any]:
        class UnknownRoute(cls):  # type: ignore[valid-type, misc]
            def initial(self, request: Any, *args: Any, **kwargs: Any) -> None:
                raise ApiError(Cause.NOT_FOUND, f"There is no route {request.path[:200]!r}.")

        return UnknownRoute.as_view({"get": "initial"})


def _limit_headers(allowance: Allowance) -> dict[str, int]:
    workspace = allowance.workspace
    forward_limit = workspace.hourly_forward_limit if allowance.limits_forwards else None
    headers = {}
    for prefix, limit, used, period in (
        ("ratelimit", workspace.per_second_limit, allowance.this_second, 1),
        ("ratelimit-daily", workspace.daily_limit, workspace.used_today, clock.DAY),
        ("ratelimit-forward", forward_limit, allowance.forwards_this_hour, clock.HOUR),
    ):
        if limit is not None:
            headers[f"{prefix}-limit"] = limit
            headers[f"{prefix}-remaining"] = max(limit - used, 0)
            headers[f"{prefix}-reset"] = math.ceil(seconds_left(period))
    return headers
