"""Recording an event beside a small history and a large one, and a webhook's queries."""

import hashlib
import hmac
import json
import random
import time
from statistics import median

from django.db import connection
from django.test import RequestFactory, override_settings
from django.test.utils import CaptureQueriesContext

from benchmarks.harness.history import fill_ours
from benchmarks.harness.report import Comparison, Table, duration
from django_idemmail.models import Email
from django_idemmail.tracking.emailit import webhook
from django_idemmail.tracking.events import TrackingEvent
from django_idemmail.tracking.recording import record

FEW, SAMPLE = 1000, 200
# "As fast", within the noise between two runs.
SAME = 1.25
SECRET = "whsec_benchmark"
WAYS = {
    "By our id": lambda email: {"email_id": email.pk},
    "By the provider's id": lambda email: {"provider_id": email.provider_id},
    "By the Message-ID": lambda email: {"message_id": email.message_id},
    "About other mail": lambda email: dict.fromkeys(("provider_id", "message_id"), str(email.pk)),
}


def run(quick):
    many = 100_000 if quick else 1_000_000
    fill_ours(FEW, days_ago=30)
    few = _each_way(_sample(FEW))
    fill_ours(many - FEW)
    table = Comparison(f"Recording one event beside {many:,} emails")
    for way, seconds in _each_way(_sample(many)).items():
        table.costs(way, seconds, f"ours with {FEW:,}", few[way], at_most=SAME)

    table = Table("Emailit's webhook", "Emails", "Events", "Queries", "Time")
    for status in ("sent", "unknown"):
        emails = list(Email.objects.filter(status=status, delivery="")[:101])
        for chosen in (emails[:1], emails[1:]):
            table.row(status, len(chosen), *_post(chosen))


def _sample(count):
    """Spread over the history, so that their rows are not neighbours."""
    numbers = random.Random(count).sample(range(min(count - 1, 200_000)), SAMPLE * len(WAYS))
    addresses = [f"customer{number}@example.com" for number in numbers]
    emails = Email.objects.filter(recipient__in=addresses, status="sent").defer("content")
    return list({email.recipient: email for email in emails}.values())


def _each_way(emails):
    """The median of each. They take turns."""
    figures = {way: [] for way in WAYS}
    for number, email in enumerate(emails):
        way = list(WAYS)[number % len(WAYS)]
        event = TrackingEvent(outcome="delivered", recipient=email.recipient, **WAYS[way](email))
        started = time.perf_counter()
        (match,) = record([event])
        figures[way].append(time.perf_counter() - started)
        assert match == (None if way == "About other mail" else email)
    return {way: median(seconds) for way, seconds in figures.items()}


def _post(emails):
    objects = [{"to": email.recipient, "meta": {"idemmail_id": email.pk.hex}} for email in emails]
    body = json.dumps([{"type": "email.bounced", "data": {"object": one}} for one in objects])
    now = str(int(time.time()))
    signature = hmac.new(SECRET.encode(), f"{now}.{body}".encode(), hashlib.sha256).hexdigest()
    headers = {"X-Emailit-Timestamp": now, "X-Emailit-Signature": signature}
    request = RequestFactory().post("/", body, "application/json", headers=headers)
    with (
        override_settings(IDEMMAIL={"EMAILIT_WEBHOOK_SECRET": SECRET, "SUPPRESS_ON": ["bounced"]}),
        CaptureQueriesContext(connection) as queries,
    ):
        started = time.perf_counter()
        response = webhook(request)
        seconds = time.perf_counter() - started
    assert json.loads(response.content)["recorded"] == len(emails)
    return len(queries), duration(seconds)
