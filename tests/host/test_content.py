"""Neither a message's size nor its characters can harm the caller's transaction."""

import random
from base64 import b64encode, encodebytes

import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command
from django.db import transaction

from django_idemmail import idempotency_scope
from tests.host.support import assert_history, history, on, only
from tests.support.mail import deliver, send


def noise(megabytes):
    return random.Random(0).randbytes(megabytes * 1_000_000)


def fields(part, megabytes):
    if part == "attachment":
        return {"attachments": [("a.bin", noise(megabytes), "application/octet-stream")]}
    return {"body": encodebytes(noise(megabytes * 3 // 4)).decode()}


@pytest.mark.host
@on("default", "pymysql")
@pytest.mark.parametrize(
    ("part", "megabytes", "key", "delivery"),
    [
        ("attachment", 9, "k", "inline"),
        ("attachment", 17, None, "inline"),
        ("attachment", 40, "k", "inline"),
        ("body", 40, "k", "worker"),
    ],
)
def test_a_large_message_and_the_callers_row_both_succeed(
    site, smtp, configure, part, megabytes, key, delivery
):
    def scenario(part, megabytes, key):
        large = fields(part, megabytes)
        with transaction.atomic():
            Group.objects.create(name="Before")
            send(key=key, **large)
            Group.objects.create(name="After")
        deliver()

    configure(DELIVERY=delivery)
    site.run(scenario, part, megabytes, key, deadline=120)
    assert (Group.objects.count(), len(smtp.received)) == (2, 1)
    encoded = b64encode(noise(megabytes if part == "attachment" else megabytes * 3 // 4))
    arrived_whole = encoded in smtp.received[0].data.replace(b"\r\n", b"")
    assert arrived_whole
    assert_history(sent=1)


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("text", ["Party 🎉", "a\0b", "100% {0} %s '\\", "long " * 20_000], ids=len)
def test_any_text_that_django_sends_leaves_the_transaction_whole(smtp, text):
    with transaction.atomic():
        Group.objects.create(name="Before")
        send(text, text, key="k", headers={"X-Note": text[:50]})
        with idempotency_scope(note=text[:50]):
            send("Scoped")
        Group.objects.create(name="After")
    assert (Group.objects.count(), len(smtp.received), history()) == (2, 2, {"sent": 2})


@pytest.mark.host
@pytest.mark.parametrize(
    ("character_set", "options"),
    [
        pytest.param("CHARACTER SET utf8mb3", {}, marks=only("mysql")),
        pytest.param("CHARACTER SET utf8mb3", {"charset": "utf8mb3"}, marks=only("mysql")),
        pytest.param("CHARACTER SET latin1", {}, marks=only("mysql")),
        pytest.param("ENCODING LATIN1 LOCALE 'C' TEMPLATE template0", {}, marks=only("postgresql")),
    ],
    ids=["utf8mb3", "utf8mb3-connection", "latin1", "postgresql-latin1"],
)
def test_a_database_that_cannot_hold_an_emoji(site, smtp, character_set, options):
    def scenario():
        call_command("migrate", verbosity=0)
        people = {"from_email": "Shop 🛒 <shop@example.com>", "to": ["Ann 🎈 <ann@example.com>"]}
        for _ in range(2):
            send("Guessed 🎉", **people)
            send("Guessed 🎂", **people)
            send("Named 🎉", key="k", **people)
            with idempotency_scope(party="🎉"):
                send("Scoped 🎉")
            with transaction.atomic():
                Group.objects.create(name=Group.objects.count())
                send("Committed 🎉", "🎉", key="c", **people)
        return history(), Group.objects.count()

    site.use_empty_database(character_set)
    site.database["OPTIONS"] = options
    smtp.fail("DOT", "451 later 🙏")
    smtp.fail("DOT", "250 queued 👍")
    assert site.run(scenario) == [{"sent": 5}, 2]
    assert smtp.subjects == ["Guessed 🎉", "Guessed 🎂", "Named 🎉", "Scoped 🎉", "Committed 🎉"]
    assert smtp.received[-1].message["To"] == "Ann 🎈 <ann@example.com>"
