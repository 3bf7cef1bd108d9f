"""Recording an event beside a small history and a large one, and a webhook's queries."""

import hashlib
import hmac
import json
import random
import time
from functools import partial
from statistics import median

from django.core.management import call_command
from django.db import connection
from django.test import RequestFactory, override_settings
from django.test.utils import CaptureQueriesContext

from benchmarks.harness.history import CUSTOMERS, fill_ours
from benchmarks.harness.measure import interleave
from benchmarks.harness.report import Comparison, Table, duration
from benchmarks.harness.suite import scratch_database
from django_idemmail.models import Email
from django_idemmail.tracking.emailit import webhook
from django_idemmail.tracking.events import TrackingEvent
from django_idemmail.tracking.recording import record

FEW, ROUNDS, EVENTS_IN_A_ROUND = 1000, 21, 11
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
    large = connection.settings_dict["NAME"]
    small = f"{large}_few"
    fill_ours(many)
    samples = {large: _sample(many)}
    _use(small)
    with scratch_database():
        call_command("migrate", verbosity=0, skip_checks=True)
        fill_ours(FEW)
        samples[small] = _sample(FEW)
        table = Comparison(f"Recording one event beside {many:,} emails")
        for way in WAYS:
            rounds = {name: partial(_round, name, way, emails) for name, emails in samples.items()}
            seconds = interleave(rounds, ROUNDS)
            table.costs(way, seconds[large], f"ours with {FEW:,}", seconds[small], at_most=SAME)
    _use(large)

    table = Table("Emailit's webhook", "Emails", "Events", "Queries", "Time")
    for status in ("sent", "unknown"):
        emails = list(Email.objects.filter(status=status, delivery="")[:101])
        for chosen in (emails[:1], emails[1:]):
            table.row(status, len(chosen), *_post(chosen))


def _use(name):
    connection.close()
    connection.settings_dict["NAME"] = name


def _sample(count):
    """Spread over the history, so that their rows are not neighbours."""
    numbers = random.Random(count).sample(range(min(count, CUSTOMERS)), FEW)
    emails = Email.objects.filter(recipient__in=[f"customer{n}@example.com" for n in numbers])
    sent = [email for email in emails.defer("content") if email.status == "sent"]
    return random.Random(count).sample(sent, len(WAYS) * ROUNDS * EVENTS_IN_A_ROUND)


def _round(database, way, emails):
    """The median, so that the new connection's first query does not count."""
    _use(database)
    figures = []
    for email in (emails.pop() for _ in range(EVENTS_IN_A_ROUND)):
        event = TrackingEvent(outcome="delivered", recipient=email.recipient, **WAYS[way](email))
        started = time.perf_counter()
        (match,) = record([event])
        figures.append(time.perf_counter() - started)
        assert match == (None if way == "About other mail" else email)
    return median(figures)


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
