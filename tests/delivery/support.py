import math
import threading
from collections import Counter

from django_idemmail import clock
from django_idemmail.accept import intake
from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.database import Database
from django_idemmail.delivery import handoff
from django_idemmail.delivery.services import route_for
from django_idemmail.message.capture import capture
from django_idemmail.models import Email
from tests.support.mail import connection, deliver, message, send

ALWAYS = math.inf


def queued(*args, **fields):
    return Email.objects.get(pk=send(*args, **fields).id)


def after_a_pass(*args, **fields):
    email = queued(*args, **fields)
    deliver()
    email.refresh_from_db()
    return email


def queue_many(count):
    """Return their subjects."""
    subjects = [f"Receipt {number:03}" for number in range(count)]
    assert connection().send_messages(list(map(message, subjects))) == count
    return subjects


def scheduled(seconds):
    outgoing = Outgoing(capture(message()), route_for())
    outgoing.queue(clock.after(seconds))
    assert intake.accept(Database(), [outgoing]) == [None]
    handoff.start(Database(), [outgoing.email])
    return outgoing.email


def statuses():
    return Counter(Email.objects.values_list("status", flat=True))


def history(email):
    return list(email.events.order_by("pk").values_list("kind", "service"))


def kinds(email):
    return [kind for kind, _ in history(email)]


class Gate:
    """For a fault's `before`: holds the server's reply back until the test opens it."""

    def __init__(self):
        self.arrivals = []
        self._open = threading.Event()

    def __call__(self):
        self.arrivals.append(None)
        self._open.wait(60)

    def open(self):
        self._open.set()
