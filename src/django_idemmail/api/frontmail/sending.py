import json
from functools import partial
from typing import Any

from django.conf import settings

from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.api import fields, hashing, wire
from django_idemmail.api.compose import MOST_ATTACHMENTS, Attachment, message_of
from django_idemmail.api.errors import ApiError, Cause, explain
from django_idemmail.api.frontmail.base import FrontmailViewSet, envelope
from django_idemmail.api.sending import Item
from django_idemmail.api.views import Answer
from django_idemmail.exceptions import InvalidIdempotencyKey
from django_idemmail.keys import explicit

LARGEST_BATCH = 100
LONGEST_KEY = 255
# What makes two requests the same one.
_COMPARED = ("template_id", "template_params", "attachments", "service_id", "locale")


class UploadBody(fields.Body):
    upload_id = fields.Unsupported("There are no uploads: send `content_base64`.")
    filename = fields.Line(max_length=255)
    content_type = fields.MediaType(required=False)
    content_base64 = fields.Base64(allow_blank=True)


class MessageBody(fields.Body):
    template_id = fields.Line(help_text="A template's id or alias.")
    template_params = fields.Object(required=False)
    attachments = fields.Items(child=UploadBody(), required=False, max_length=MOST_ATTACHMENTS)
    service_id = fields.Line(required=False, help_text="One of the site's services.")
    locale = fields.Line(required=False, help_text="Falls back to the template's one language.")
    idempotency_key = fields.Line(required=False)


def _checked_key(key: Any) -> str | None:
    if not isinstance(key, str | None):
        raise ApiError(Cause.INVALID_KEY, "An idempotency key is a string.")
    return key if key is None else explicit.validate(key, longest=LONGEST_KEY)


class SendViewSet(FrontmailViewSet):
    sending_actions = body_actions = ("send", "send_batch")

    def send(self, request: Any) -> Answer:
        """Send a template, at most once for each Idempotency-Key."""
        key, message = self._header_key(), self.body()
        # A message that has been taken out of a batch keeps its protection.
        in_body = _checked_key(message.get("idempotency_key"))
        if key and in_body and key != in_body:
            raise ApiError(Cause.INVALID_KEY, "The header and the body have different keys.")
        item = self._item(key or in_body, message)
        self.take([item])
        return self.answer_to(item, first=202, replay=202)

    def send_batch(self, request: Any) -> Answer:
        """Send up to 100 messages, each with an `idempotency_key` and a result of its own."""
        batch_key, body = self._header_key(), self.body()
        messages = body.pop("messages", None)
        fields.validated(fields.Body, body)
        if not isinstance(messages, list) or len(messages) > LARGEST_BATCH:
            raise ApiError(Cause.INVALID, f"messages: Use a list of at most {LARGEST_BATCH}.")
        items = [
            self._batch_item(message, batch_key and f"{batch_key}#{index}")
            for index, message in enumerate(messages)
        ]
        self.take(items)
        answer = Answer({"results": [_result(*numbered) for numbered in enumerate(items)]})
        if items and all(item.replayed for item in items):
            answer["Idempotent-Replayed"] = "true"
        return answer

    def _header_key(self) -> str | None:
        return _checked_key(wire.key_header(self.request._request))

    def _batch_item(self, message: Any, default_key: str | None) -> Item:
        try:
            if not isinstance(message, dict):
                raise ApiError(Cause.INVALID, "A message must be a JSON object.")
            return self._item(_checked_key(message.get("idempotency_key")) or default_key, message)
        except (ApiError, InvalidIdempotencyKey) as error:
            return Item.refused(None, error)

    def _item(self, key: str | None, message: dict[str, Any]) -> Item:
        compared = [message.get(name) or None for name in _COMPARED]
        request_hash = hashing.of_values(self.request._request, *compared)
        return Item(key, request_hash, partial(self._outgoing, message))

    def _outgoing(self, message: dict[str, Any]) -> Outgoing:
        data = fields.validated(MessageBody, message)
        template = self.composer.template(data["template_id"])
        if service := data.get("service_id", "").removeprefix("svc_"):
            self.composer.check_service(service)
        filled = self.composer.fill(template.parts, data.get("template_params", {}))
        if not filled.to:
            raise ApiError(Cause.INVALID_RECIPIENT, "The template has no `to`.")
        if not (filled.subject and (filled.text or filled.html)):
            lacking = "`html` or `text`" if filled.subject else "`subject`"
            raise ApiError(Cause.UNRENDERABLE, f"The template gives the email no {lacking}.")
        attachments = [
            Attachment(one["filename"], one["content_base64"] or b"", one.get("content_type", ""))
            for one in data.get("attachments", ())
        ]
        sender = filled.from_email or str(settings.DEFAULT_FROM_EMAIL)
        return self.composer.outgoing(
            *message_of(
                filled.subject,
                filled.text,
                filled.html,
                attachments,
                from_email=sender,
                to=filled.to,
                reply_to=filled.reply_to,
            ),
            template_id=template.pk,
            through=[service] if service else (),
        )


def _result(index: int, item: Item) -> dict[str, Any]:
    if item.refusal:
        if not (error := explain(item.refusal)):
            raise item.refusal
        return {"index": index} | envelope(error)
    return {"index": index, **json.loads(item.answer), "replayed": item.replayed}
