import hashlib
import hmac
import json
import time
from contextlib import suppress

from django.db import connections

from django_idemmail.exceptions import DeliveryUnknown
from django_idemmail.models import Email, Suppression
from django_idemmail.models.report import latest_reports
from tests.support.mail import message

ANN, BOB, CARL = "ann@example.com", "bob@example.com", "carl@example.com"
SECRET = "whsec_for_tests"


def sent(*args, **fields):
    """The row of a message, whether or not its reply came."""
    built = message(*args, **fields)
    with suppress(DeliveryUnknown):
        built.send()
    return Email.objects.get(pk=built.idemmail_status.id)


def lost(smtp, *args, **fields):
    smtp.lose_reply()
    email = sent(*args, **fields)
    assert email.status == "unknown"
    return email


def fresh(email):
    return Email.objects.get(pk=email.pk)


def outcomes(email):
    return {to: one.outcome for to, one in latest_reports(email.reports.all()).items()}


def steps(email):
    return list(email.events.order_by("pk").values_list("kind", flat=True))


def suppressed():
    return sorted(Suppression.objects.values_list("address", flat=True))


def meanwhile(work):
    """For a server's thread, while the sender waits for its answer."""

    def run():
        try:
            work()
        finally:
            connections.close_all()

    return run


def emailit_event(kind, to=ANN, id="em_1", email=None, at="2027-01-02T10:00:00.481927+00:00"):
    meta = {"idemmail_id": email.pk.hex} if email else None
    about = {"id": id, "object": "email", "to": to, "meta": meta, "updated_at": at}
    return {"event_id": f"evt_{kind}_{id}", "type": f"email.{kind}", "data": {"object": about}}


def post_to_emailit_webhook(client, events, *, secret=SECRET, age=0, **headers):
    body = events if isinstance(events, bytes) else json.dumps(events).encode()
    timestamp = str(int(time.time() - age))
    signature = hmac.new(secret.encode(), f"{timestamp}.".encode() + body, hashlib.sha256)
    signed = {"X-Emailit-Timestamp": timestamp, "X-Emailit-Signature": signature.hexdigest()}
    return client.post("/webhooks/emailit", body, "application/json", headers=signed | headers)
