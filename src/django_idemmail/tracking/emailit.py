"""Emailit's webhook."""

import hashlib
import hmac
import json
import logging
import re
import time
from contextlib import suppress
from typing import Any

from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.utils.crypto import constant_time_compare
from django.utils.dateparse import parse_datetime
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.debug import sensitive_variables
from django.views.decorators.http import require_POST

from django_idemmail import clock
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.models import Delivery
from django_idemmail.tracking.events import TrackingEvent, as_id
from django_idemmail.tracking.recording import record
from django_idemmail.transports.labels import ID_NAME

logger = logging.getLogger("django_idemmail")

LARGEST_BODY = 2 * 1024 * 1024
MOST_EVENTS = 1000
# Emailit signs each retry anew.
OLDEST_SIGNATURE = 5 * clock.MINUTE
_OUTCOMES = {
    "email.delivered": Delivery.DELIVERED,
    "email.attempted": Delivery.DEFERRED,
    "email.complained": Delivery.COMPLAINED,
    "email.bounced": Delivery.BOUNCED,
    "email.failed": Delivery.BOUNCED,
    "email.rejected": Delivery.BOUNCED,
    "email.suppressed": Delivery.BOUNCED,
}


class _Refusal(Exception):
    """The status, and why."""


@csrf_exempt
@login_not_required
@transaction.non_atomic_requests
@require_POST
def webhook(request: HttpRequest) -> JsonResponse:
    try:
        given = _parse(_signed_body(request))
    except _Refusal as refusal:
        status, why = refusal.args
        logger.warning("A call of Emailit's webhook was refused. %s", why)
        return JsonResponse({"error": why}, status=status)
    with Database().with_autocommit():
        matched = sum(map(bool, record([event for event in map(_event, given) if event])))
    return JsonResponse({"recorded": matched, "ignored": len(given) - matched})


@sensitive_variables()
def _signed_body(request: HttpRequest) -> bytes:
    if not (secrets := config().emailit_webhook_secret):
        raise _Refusal(403, "IDEMMAIL['EMAILIT_WEBHOOK_SECRET'] is not set.")
    timestamp = request.headers.get("X-Emailit-Timestamp", "").strip()
    signature = request.headers.get("X-Emailit-Signature", "").strip().lower()
    if not (signature and re.fullmatch(r"[0-9]{1,12}", timestamp)):
        raise _Refusal(403, "X-Emailit-Signature or X-Emailit-Timestamp is missing or malformed.")
    if abs(time.time() - int(timestamp)) > OLDEST_SIGNATURE:
        raise _Refusal(403, "X-Emailit-Timestamp is more than five minutes off.")
    if len(body := request.read(LARGEST_BODY + 1)) > LARGEST_BODY:
        raise _Refusal(413, "The body is larger than 2 MB.")
    for secret in secrets:
        expected = hmac.new(secret.encode(), b"%s.%s" % (timestamp.encode(), body), hashlib.sha256)
        if constant_time_compare(expected.hexdigest(), signature):
            return body
    raise _Refusal(403, "The signature is wrong.")


def _parse(body: bytes) -> list[Any]:
    try:
        given = json.loads(body)
    except (ValueError, RecursionError):
        raise _Refusal(400, "The body is not JSON.") from None
    if not isinstance(given, list | dict):
        raise _Refusal(400, "The body is neither an event nor a list of events.")
    if isinstance(given, list) and len(given) > MOST_EVENTS:
        raise _Refusal(413, f"There are more than {MOST_EVENTS} events.")
    return given if isinstance(given, list) else [given]


def _event(given: Any) -> TrackingEvent | None:
    """None for what is not about an email that was sent. It must not hold up the other events."""
    kind, about = str(_field(given, "type")), _field(given, "data", "object")
    if not kind.startswith("email.") or kind == "email.received":
        return None
    email = _field(about, "email") or about  # That of an open or a click is inside it.
    recipient, at = _field(email, "to") or _field(email, "rcpt_to"), None
    with suppress(ValueError):
        at = parse_datetime(str(_field(about, "updated_at")))
    outcome = _OUTCOMES.get(kind, "")
    return TrackingEvent(
        outcome=outcome,
        email_id=as_id(_field(email, "meta", ID_NAME)),
        provider_id=_field(email, "id"),
        recipient=recipient,
        at=at,
        # It gives no reason, but has several words for mail that did not arrive.
        reason=kind.removeprefix("email.") if outcome == Delivery.BOUNCED else "",
        permanent=kind == "email.bounced",
        reporter="Emailit",
    )


def _field(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value
