"""How each HTTP provider words its requests, replies and events."""

import base64
import hmac
import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.providers.server import EMAILIT, reply

WEBHOOK_SECRET, WEBHOOK_LOGIN = "whsec_for_the_campaign", "campaign:password"
_ID_NAME = "idemmail_id"


@dataclass(frozen=True)
class Submission:
    letter: str
    recipients: list[str]
    metadata: dict

    @property
    def email_id(self):
        return self.metadata.get(_ID_NAME)


def _iso(at):
    return datetime.fromtimestamp(at, UTC).isoformat()


class Emailit:
    backend, takes_keys = EMAILIT, True
    rejected = staticmethod(reply(400, {"error": "Validation failed"}))
    throttled = staticmethod(reply(429, {"error": "Rate limit exceeded"}))
    unavailable = staticmethod(reply(503, {"error": "Idempotency unavailable"}))
    in_progress = staticmethod(reply(409, {"error": "Idempotency key in progress"}))
    conflict = staticmethod(reply(409, {"error": "Idempotency key conflict"}))

    def options(self, url):
        return {"base_url": url, "api_key": "secret"}

    def read(self, body):
        return Submission(body["subject"], body["to"], body.get("meta", {}))

    def accepted(self, id, submission):
        return reply(201, {"id": id})

    def event(self, outcome, id, submission, recipient, at):
        """Its path, body and headers."""
        about = {"id": id, "to": recipient, "meta": submission.metadata, "updated_at": _iso(at)}
        kind = "attempted" if outcome == "deferred" else outcome
        body = json.dumps([{"type": f"email.{kind}", "data": {"object": about}}])
        now = str(int(time.time()))
        signature = hmac.digest(WEBHOOK_SECRET.encode(), f"{now}.{body}".encode(), "sha256").hex()
        headers = {"X-Emailit-Timestamp": now, "X-Emailit-Signature": signature}
        return "/webhooks/emailit", body, headers


def _resend_error(status, name):
    return staticmethod(reply(status, {"statusCode": status, "name": name, "message": "No"}))


class Resend:
    backend, takes_keys = "anymail.backends.resend.EmailBackend", True
    rejected = _resend_error(422, "validation_error")
    throttled = _resend_error(429, "rate_limit_exceeded")
    unavailable = _resend_error(429, "daily_quota_exceeded")
    in_progress = _resend_error(409, "concurrent_idempotent_requests")
    conflict = _resend_error(409, "invalid_idempotent_request")

    def options(self, url):
        return {"api_url": url, "api_key": "secret"}

    def read(self, body):
        metadata = json.loads(body.get("headers", {}).get("X-Metadata", "{}"))
        return Submission(body["subject"], body["to"], metadata)

    def accepted(self, id, submission):
        return reply(200, {"id": id})


def _postmark_error(status, code):
    return staticmethod(reply(status, {"ErrorCode": code, "Message": "No"}))


class Postmark:
    backend, takes_keys = "anymail.backends.postmark.EmailBackend", False
    rejected = _postmark_error(422, 300)
    throttled = _postmark_error(429, 429)
    unavailable = _postmark_error(503, 100)
    _EVENTS = {
        "delivered": {"RecordType": "Delivery"},
        "deferred": {"RecordType": "Bounce", "Type": "Transient"},
        "bounced": {"RecordType": "Bounce", "Type": "HardBounce"},
    }

    def options(self, url):
        return {"api_url": url, "server_token": "secret"}

    def read(self, body):
        return Submission(body["Subject"], body["To"].split(", "), body.get("Metadata", {}))

    def accepted(self, id, submission):
        to = ", ".join(submission.recipients)
        return reply(200, {"ErrorCode": 0, "Message": "OK", "MessageID": id, "To": to})

    def event(self, outcome, id, submission, recipient, at):
        body = self._EVENTS[outcome] | {
            "MessageID": id,
            "Email": recipient,
            "Metadata": submission.metadata,
            "DeliveredAt" if outcome == "delivered" else "BouncedAt": _iso(at),
        }
        login = base64.b64encode(WEBHOOK_LOGIN.encode()).decode()
        return "/webhooks/postmark", json.dumps(body), {"Authorization": f"Basic {login}"}


DIALECTS = {"emailit": Emailit(), "resend": Resend(), "postmark": Postmark()}
