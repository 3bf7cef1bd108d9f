"""Frontmail's API, which sends stored templates and has no field for an address or a body."""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from django.views.decorators.debug import sensitive_variables

from django_idemmail.exceptions import ConfigurationError, DeliveryError, UnsupportedMessage
from django_idemmail.keys import explicit
from django_idemmail.transports import redirect
from django_idemmail.transports.attempt import Envelope, Fault, Outcome
from django_idemmail.transports.http.backend import Complaint, HTTPTransport, as_text
from django_idemmail.transports.http.fields import Attachment, Fields, refuse
from django_idemmail.transports.http.reply import Reply

BATCH_SIZE = 100
# The service's limit is not published, and one large message must not get its batch refused.
_BATCH_BYTES = 1024 * 1024
_LONGEST_KEY = 255
_OPTIONAL_PARAMS = ("cc", "bcc", "reply_to")
_ESP_EXTRA = ("service_id", "locale")

# A batch's items have a code but no status.
_CODES = {
    400: "bad_request invalid_body invalid_idempotency_key",
    401: "unauthorized invalid_public_key invalid_private_key",
    402: "insufficient_credits",
    403: "forbidden recipient_blocked email_not_verified organization_suspended plan_limit_reached "
    "dynamic_recipient_not_allowed dynamic_field_not_allowed link_not_allowed "
    "attachments_not_allowed",
    404: "not_found service_not_found template_not_found",
    409: "conflict idempotency_conflict",
    413: "payload_too_large attachment_too_large",
    422: "invalid_template_params template_render_failed invalid_recipient "
    "service_unavailable_for_template",
    429: "rate_limited test_send_limit",
    451: "recipient_suppressed",
    500: "internal_error",
    502: "provider_error",
    503: "service_unavailable",
}
_STATUSES = {code: status for status, codes in _CODES.items() for code in codes.split()}
# Where the code says more than its status does.
_FAULTS = {
    Fault.ACCOUNT: "origin_not_allowed private_key_required private_key_in_browser not_found "
    "email_not_verified organization_suspended plan_limit_reached",
    Fault.RECIPIENT: "recipient_blocked recipient_suppressed invalid_recipient",
    Fault.MESSAGE: "template_not_found dynamic_field_not_allowed link_not_allowed",
}


class EmailBackend(HTTPTransport):
    supports = replace(HTTPTransport.supports, dialect="Frontmail")
    default_base_url = "https://api.frontmail.dev"
    version = "v1"
    send_path = "/send"
    id_field = "message_id"

    @sensitive_variables()
    def __init__(
        self, *, template_id: str | None = None, extra_params: Collection[str] = (), **options: Any
    ) -> None:
        """`template_id` is the pass-through template, for messages that name none.

        `extra_params` says which of cc, bcc and reply_to the templates make use of.
        """
        super().__init__(**options)
        if not set(extra_params) <= set(_OPTIONAL_PARAMS):
            raise ConfigurationError(
                f"The option 'extra_params' must be a list of any of {_OPTIONAL_PARAMS}."
            )
        self.template_id, self.extra_params = template_id, extra_params

    def payload(self, fields: Fields) -> dict[str, Any]:
        given = fields.attributes("template_id", "merge_global_data", "esp_extra")
        if not (template_id := given.get("template_id") or self.template_id):
            raise UnsupportedMessage(
                "Frontmail sends templates only. Set the message's template_id, or name a "
                "pass-through template in the option 'template_id'."
            )
        for name in fields.headers.keys() - {redirect.HEADER}:  # History has what that one says.
            raise refuse(f"the header {name}")
        for name in (extra := given.get("esp_extra", {})):
            if name not in _ESP_EXTRA:
                raise refuse(f"{name!r} in esp_extra")
        params = self._params(fields, given.get("merge_global_data", {}))
        payload = {"template_id": str(template_id), "template_params": params, **extra}
        if fields.attachments:
            payload["attachments"] = list(map(_attachment, fields.attachments))
        return payload

    def _params(self, fields: Fields, merge_data: dict[str, Any]) -> dict[str, Any]:
        for name in _OPTIONAL_PARAMS:
            if getattr(fields, name) and name not in self.extra_params:
                raise refuse(f"{name}, unless the option 'extra_params' says that templates use it")
        addresses = {name: ", ".join(getattr(fields, name)) for name in ("to", *self.extra_params)}
        for name, value in addresses.items():
            # History and BLOCK_LIST go by the message's own addresses.
            if merge_data.get(name, value) != value:
                raise refuse(f"a {name!r} in merge_global_data that differs from the message's")
        content = {"subject": fields.subject, "text": fields.text, "html": fields.html}
        return {**addresses, "from": fields.from_email, **content, **merge_data}

    def key_for(self, envelope: Envelope) -> str:
        return explicit.fitted(envelope.key, longest=_LONGEST_KEY)

    def complaint(self, reply: Reply) -> Complaint | None:
        if not isinstance(error := reply.data.get("error"), dict):
            return None
        code = as_text(error.get("code"))
        fault = next((fault for fault, codes in _FAULTS.items() if code in codes.split()), None)
        message = as_text(error.get("message"), error.get("details"))
        return Complaint(code, message, fault if reply.status // 100 == 4 else None)

    def send_envelopes(self, envelopes: Sequence[Envelope]) -> Iterable[DeliveryError]:
        for batch in _batches(envelopes):
            yield from self._send_batch(batch) if len(batch) > 1 else super().send_envelopes(batch)

    def _send_batch(self, envelopes: list[Envelope]) -> Iterator[DeliveryError]:
        """Each retry carries only the messages that are still worth repeating."""
        runs = list(map(self.retries_for, envelopes))
        while runs:
            outcomes = self._transmit_batch([run.envelope for run in runs])
            again, pause = [], 0.0
            for run, outcome in zip(runs, outcomes, strict=True):
                if (delay := run.record(outcome)) is not None:
                    again.append(run)
                    pause = delay  # Just one draw: the longest of many would have no jitter.
                elif not run.accepted:
                    yield outcome.as_error(in_doubt=run.in_doubt)
            if runs := again:
                time.sleep(pause)

    def _transmit_batch(self, envelopes: list[Envelope]) -> list[Outcome]:
        messages = [
            {**json.loads(envelope.payload), "idempotency_key": self.key_for(envelope)}
            for envelope in envelopes
        ]
        answer = self.answer_to(
            self.connect("/send-batch", json.dumps({"messages": messages}).encode())
        )
        if isinstance(answer, Outcome):
            return [answer] * len(envelopes)
        if answer.status // 100 != 2:
            return [self.judge(answer)] * len(envelopes)
        results = answer.data.get("results")
        items = {
            item["index"]: item
            for item in (results if isinstance(results, list) else ())
            if isinstance(item, dict) and isinstance(item.get("index"), int)
        }
        return [
            self.judge(_item_reply(answer, items.get(index, {}))) for index in range(len(envelopes))
        ]


def _item_reply(batch: Reply, item: dict[str, Any]) -> Reply:
    status = batch.status
    if isinstance(error := item.get("error"), dict):
        # A code that is not known proves nothing, as the batch's own status says.
        status = _STATUSES.get(as_text(error.get("code")), status)
    return Reply(status, item, batch.retry_after, f"{batch.form}, with no result for this message")


def _batches(envelopes: Sequence[Envelope]) -> Iterator[list[Envelope]]:
    batch: list[Envelope] = []
    size = 0
    for envelope in envelopes:
        if batch and (len(batch) == BATCH_SIZE or size + len(envelope.payload) > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(envelope)
        size += len(envelope.payload)
    if batch:
        yield batch


def _attachment(attachment: Attachment) -> dict[str, str]:
    if attachment.content_id:
        raise refuse("an inline image")
    return {
        "filename": attachment.filename,
        "content_type": attachment.content_type,
        "content_base64": attachment.base64,
    }
