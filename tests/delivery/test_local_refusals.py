"""BLOCK_LIST, RATE_LIMIT, and rows that cannot be sent."""

import time

import pytest
from django.test import override_settings

from django_idemmail.delivery import decisions
from django_idemmail.exceptions import RateLimitExceeded, RecipientBlocked
from django_idemmail.message.content import Content
from django_idemmail.models import Email
from tests.delivery.support import after_a_pass, kinds, queued, statuses
from tests.support.mail import connection, deliver, message, send
from tests.support.redis import RedisServer


@pytest.fixture
def fresh_hour(travel):
    travel(3600 - time.time() % 3600 + 1)


@pytest.mark.parametrize("delivery", ["inline", "worker"])
@pytest.mark.parametrize(
    "fields",
    [
        {"to": ["Eve <EVE@Example.com>"]},
        {"bcc": ["bob@example.org"]},
        {"cc": ["bob@mail.example.org"]},
        {"to": ["jo@příklad.example"]},
    ],
)
def test_a_blocked_recipient_stops_the_whole_email(smtp, configure, delivery, fields):
    configure(DELIVERY=delivery, BLOCK_LIST=[" eve@example.com", "@Example.org", "příklad.example"])
    with pytest.raises(RecipientBlocked, match="BLOCK_LIST"):
        send(**fields)
    deliver()
    assert (statuses(), kinds(Email.objects.get())) == ({"failed": 1}, ["blocked"])
    assert smtp.connections == 0


def test_similar_addresses_are_not_blocked(smtp, configure):
    configure(BLOCK_LIST=["eve@example.com", "example.org"])
    to = ["steve@example.com", "eve@mail.example.com", "a@myexample.org", "a@example.org.uk"]
    assert after_a_pass(to=to).status == "sent"


def test_a_block_applies_to_mail_that_is_already_queued(smtp, configure):
    email = queued()
    configure(BLOCK_LIST=["example.com"])
    deliver()
    assert (statuses(), smtp.received) == ({"failed": 1}, [])
    assert "BLOCK_LIST" in email.events.get().detail


def test_resending_is_no_way_round_a_block(smtp, configure):
    configure(BLOCK_LIST=["example.com"])
    with pytest.raises(RecipientBlocked):
        send()
    assert decisions.resend(Email.objects.get(), "ann")
    deliver()
    assert (statuses(), smtp.received) == ({"failed": 1}, [])


def test_the_rate_limit_refuses_and_frees_the_key(smtp, configure, travel, fresh_hour):
    configure(RATE_LIMIT="2/hour")
    with pytest.raises(RateLimitExceeded) as caught:
        connection().send_messages([message(key=key) for key in "abc"])
    assert statuses() == {"queued": 2, "failed": 1}
    assert 3500 < caught.value.retry_after < 3600
    travel(caught.value.retry_after)
    assert [send(key=key).replayed for key in "abc"] == [True, True, False]


def test_replays_and_retries_use_up_no_limit(smtp, configure, fresh_hour):
    configure(RATE_LIMIT="2/hour")
    smtp.fail("DOT", "451 later", times=3)
    for key in "aaab":
        send(key=key)
        deliver()
    assert len(smtp.received) == 2


def test_the_rate_limit_in_redis_and_without_it(configure, fresh_hour, caplog):
    configure(RATE_LIMIT="1/hour")
    with RedisServer() as redis, override_settings(CACHES=redis.caches):
        send("First")
        with pytest.raises(RateLimitExceeded):
            send("Second")
        redis.stop()
        assert send("Third").status == "queued"
    assert "The rate counter is unavailable" in caplog.text


def with_a_broken_sender(content):
    snapshot = Content.loads(content)
    snapshot.from_email = "shop@example.com\nBcc: eve@example.com"
    return snapshot.dumps()


@pytest.mark.parametrize(
    ("column", "spoil"),
    [
        ("content", lambda content: None),
        ("content", lambda content: b"\x80\x04garbage"),
        ("content", lambda content: content[:-20]),
        ("content", lambda content: b"1[]\n"),
        ("content", with_a_broken_sender),
        ("unclaimed_keys", lambda keys: [["no digest", "explicit"]]),
    ],
)
def test_a_spoilt_row_fails_alone(smtp, column, spoil, caplog):
    queued("Before")
    spoilt = queued("Spoilt", key="order-7")
    queued("After")
    Email.objects.filter(pk=spoilt.pk).update(**{column: spoil(getattr(spoilt, column))})
    deliver()
    assert (sorted(smtp.subjects), statuses()) == (["After", "Before"], {"sent": 2, "failed": 1})
    assert f"{spoilt.pk} was not sent. {spoilt.events.get().detail}" in caplog.text
    assert not send("Spoilt", key="order-7").replayed


def test_a_spoilt_row_that_some_have_got_keeps_its_key(smtp, deliver_when_due):
    to = ["ann@example.com", "bob@example.com"]
    smtp.fail("RCPT", "452 mailbox full", matching="bob", times=4)
    email = after_a_pass(to=to, key="order-7")
    Email.objects.update(content=b"garbage")
    deliver_when_due(email)
    assert (email.status, email.due_at, email.pending) == ("sent", None, None)
    assert "cannot be rebuilt" in email.events.latest("pk").detail
    assert send(to=to, key="order-7").replayed
