from collections.abc import Callable
from copy import copy
from typing import Any

from rest_framework.decorators import action

from django_idemmail import clock
from django_idemmail.accept.allowance import Allowance
from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.api import fields, hashing, statuses
from django_idemmail.api.compose import date_header
from django_idemmail.api.emailit import lists, sending, shapes
from django_idemmail.api.emailit.base import EmailitViewSet
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.sending import Item
from django_idemmail.api.views import Answer
from django_idemmail.delivery import block_list, decisions, handoff, storage, unsubscribed
from django_idemmail.delivery.queue import envelope_for
from django_idemmail.keys import explicit
from django_idemmail.message.content import Content
from django_idemmail.message.render import render
from django_idemmail.models import Domain, Email, Status


class RescheduleBody(fields.Body):
    scheduled_at = fields.Time()


class EmailViewSet(EmailitViewSet):
    sending_actions = ("create", "forward", "update", "cancel", "retry")
    body_actions = ("create", "forward", "update")

    def create(self, request: Any) -> Answer:
        """Send an email, at most once for each Idempotency-Key."""
        return self._send(lambda body: sending.to_send(self.composer, body))

    @action(["post"], detail=True)
    def forward(self, request: Any, id: str) -> Answer:
        """Send a copy of an email to others, at most once for each Idempotency-Key."""

        def build(body: dict[str, Any]) -> Outgoing:
            original = self.email(id)
            content = self._content(original, "Cannot forward email")
            return sending.to_forward(self.composer, original, content, body)

        return self._send(build, forwarded=id)

    def _send(self, build: Callable[[dict[str, Any]], Outgoing], forwarded: str = "") -> Answer:
        key = self.request.META.get("HTTP_IDEMPOTENCY_KEY")
        key = None if key is None else explicit.validate_for_emailit(key)
        try:
            body = self.body()
        except ApiError as error:  # A stored key replays even so.
            item = Item.refused(key, error)
        else:
            given = {name: value for name, value in body.items() if value is not None}
            request_hash = hashing.of_values(self.request._request, forwarded, given)
            item = Item(key, request_hash, lambda: build(body))
        self.take([item], forwarding=bool(forwarded))
        return self.answer_to(item, first=201, replay=200)

    def list(self, request: Any) -> Answer:
        """The workspace's emails, newest first."""
        domains = self.db.rows(Domain).filter(workspace_id=self.caller.workspace.pk)
        return self.page(lists.emails(domains), self.emails(), shapes.summary)

    def retrieve(self, request: Any, id: str) -> Answer:
        """An email, with its content for as long as that is kept."""
        return Answer(self._described(self.email(id), with_content=True))

    @action(["get"], detail=True)
    def meta(self, request: Any, id: str) -> Answer:
        """An email without its body and the content of its attachments."""
        return Answer(self._described(self.email(id), with_content=False))

    @action(["get"], detail=True, url_path="body", url_name="body")
    def content(self, request: Any, id: str) -> Answer:
        """An email's text and HTML."""
        return Answer(shapes.body(self._content(self.email(id))))

    @action(["get"], detail=True)
    def raw(self, request: Any, id: str) -> Answer:
        """An email with its MIME text."""
        email = self.email(id)
        mime = render(self._content(email))
        return Answer(shapes.summary(email) | {"raw": mime.decode(errors="replace")})

    @action(["get"], detail=True)
    def attachments(self, request: Any, id: str) -> Answer:
        """An email's attachments, with their content in base64."""
        found = shapes.attachments(self._content(self.email(id)), with_content=True)
        return Answer({"object": "list", "data": found})

    def update(self, request: Any, id: str) -> Answer:
        """Move a scheduled email to another time."""
        email = self.email(id)
        when = fields.validated(RescheduleBody, self.body())["scheduled_at"]
        when = when if clock.since(when) < 0 else clock.now()
        with self.db.atomic():
            if not decisions.reschedule(email, when):
                raise self._wrong_state("update", email, "Only a scheduled email can be moved.")
            if content := storage.load(self.db, email):
                content.date = date_header(when)
                storage.replace(self.db, email, content)
        return self._decided(email, "The email has been rescheduled.")

    @action(["post"], detail=True)
    def cancel(self, request: Any, id: str) -> Answer:
        """Stop an email that has not gone out."""
        email = self.email(id)
        if not decisions.cancel(email, self._actor):
            rule = "Only an email that is waiting, and has certainly not gone out, can be canceled."
            raise self._wrong_state("cancel", email, rule)
        return self._decided(email, "The email has been canceled.")

    @action(["post"], detail=True)
    def retry(self, request: Any, id: str) -> Answer:
        """Queue a failed or held email again. It keeps its id, so two calls send it once."""
        email = self.email(id)
        rule = "Only a failed or held email can be retried."
        if email.status not in (Status.FAILED, Status.HELD):
            raise self._wrong_state("retry", email, rule)
        envelope = envelope_for(email, self._content(email, "Cannot retry email"))
        gone = self.composer.unsubscribed_among(envelope.recipients)
        unsubscribed.leave_out(copy(email), envelope, gone)
        block_list.check(envelope.recipients)
        self.composer.check_sender(email.from_email)
        self.allowance = Allowance(self.caller.workspace, forwarding=False)
        self.allowance.count_this_second(1)
        decide = decisions.release if email.status == Status.HELD else decisions.resend
        if not decide(email, self._actor, later=True):
            raise self._wrong_state("retry", email, rule)
        self.afterwards = lambda: handoff.nudge(self.db, [email.pk])
        return self._decided(email, "The email has been queued again.", original_id=id)

    @property
    def _actor(self) -> str:
        return f"API key {self.caller.key_name}"

    def _content(self, email: Email, title: str = "Content not available") -> Content:
        if content := storage.load(self.db, email):
            return content
        raise ApiError(Cause.WRONG_STATE, "This email's content is no longer kept.", title=title)

    def _described(self, email: Email, *, with_content: bool) -> dict[str, Any]:
        content = storage.load(self.db, email)
        shape = shapes.summary(email)
        shape["headers"] = shapes.headers(content)
        shape["attachments"] = shapes.attachments(content, with_content=with_content)
        return shape | {"body": shapes.body(content)} if with_content else shape

    def _wrong_state(self, verb: str, email: Email, rule: str) -> ApiError:
        status = statuses.in_emailit(self.email(shapes.public_id(email)))
        problem = f"{rule} This one is {status}."
        return ApiError(Cause.WRONG_STATE, problem, title=f"Cannot {verb} email")

    def _decided(self, email: Email, message: str, **more: str) -> Answer:
        shape = shapes.summary(self.email(shapes.public_id(email)))
        shown = {name: shape[name] for name in ("object", "id", "status", "scheduled_at")}
        return Answer(shown | {"message": message, **more})
