import re
import time
from uuid import UUID

import pytest
from django.utils.http import http_date

from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown
from tests.providers.server import drop, page, reply
from tests.support.mail import message
from tests.support.redis import free_port


def test_one_key_and_body_on_every_retry(provider, make_backend):
    provider.answer(drop, page(502), reply(429))
    assert make_backend().send_messages([message()]) == 1
    assert len(provider.requests) == 4
    assert len({(request.key, request.body) for request in provider.requests}) == 1


def test_each_send_gets_a_fresh_key(provider, make_backend):
    backend, same = make_backend(), message()
    backend.send_messages([same])
    backend.send_messages([same])
    assert len(set(map(UUID, provider.keys))) == 2


@pytest.mark.parametrize("given", [{"key": "order-7"}, {"headers": {"idempotency-key": "order-7"}}])
def test_an_explicit_key_is_passed_on_outside_the_mail(provider, make_backend, given):
    make_backend().send_messages([message(**given)])
    assert provider.keys == ["order-7"]
    assert b"order-7" not in provider.requests[0].body


def test_a_key_that_a_service_cannot_take_goes_as_its_digest(
    provider, make_emailit, make_frontmail
):
    keys = ["receipt:1042", "účet 🎉", "a ", "a", "účet 🎉"]
    for backend in (make_frontmail(), make_emailit()):
        assert [backend.send_messages([message(key=key)]) for key in keys] == [1] * 5
    at_frontmail, at_emailit = provider.keys[:5], provider.keys[5:]
    assert at_frontmail[0] == "receipt:1042"
    assert all(re.fullmatch(r"[A-Za-z0-9_-]+", key) for key in [*at_frontmail[1:], *at_emailit])
    assert len(set(at_frontmail)) == len(set(at_emailit)) == 4
    make_frontmail().send_messages([message(key=key) for key in keys])
    batch = provider.requests[-1].json["messages"]
    assert [one["idempotency_key"] for one in batch] == at_frontmail


def test_three_retries_with_full_jitter(provider, make_emailit, waits):
    provider.otherwise = page(503)
    backend = make_emailit(fail_silently=True)
    assert backend.send_messages([message() for _ in range(40)]) == 0
    assert len(provider.requests) == 4 * 40
    for position, ceiling in enumerate([0.3, 0.6, 1.2]):
        drawn = waits[position::3]
        assert 0 <= min(drawn) < ceiling / 2 < max(drawn) <= ceiling


def test_waiting_for_load_has_an_end(provider, make_emailit, waits):
    provider.otherwise = reply(429, Retry_After="2")
    assert make_emailit(fail_silently=True).send_messages([message()]) == 0
    assert waits == [2] * 6
    assert make_emailit(fail_silently=True, retry=False).send_messages([message()]) == 0
    assert len(waits) == 6


def test_waits_stop_growing_at_ten_seconds(provider, make_emailit, waits):
    provider.otherwise = reply(429)
    make_emailit(retry={"retries": 45}, fail_silently=True).send_messages([message()])
    assert len(waits) == 45
    assert 5 < max(waits) <= 10


@pytest.mark.parametrize(("retry", "attempts"), [(False, 1), ({"retries": 1}, 2)])
def test_retry_as_an_option_and_as_a_setting(provider, make_backend, configure, retry, attempts):
    provider.otherwise = page(503)
    make_backend(retry=retry, fail_silently=True).send_messages([message()])
    assert len(provider.requests) == attempts
    configure(RETRY=retry)
    make_backend(fail_silently=True).send_messages([message()])
    assert len(provider.requests) == 2 * attempts


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("header", "wait"), [("60", 60), ("1.5", 1.5), ("-4", 0)])
def test_retry_after_is_obeyed_exactly(provider, make_backend, waits, status, header, wait):
    provider.answer(reply(status, Retry_After=header))
    assert make_backend().send_messages([message()]) == 1
    assert waits == [wait]


def test_retry_after_as_a_date(provider, make_backend, waits):
    provider.answer(reply(429, Retry_After=http_date(time.time() + 50)))
    make_backend().send_messages([message()])
    assert 30 < waits[0] <= 50


@pytest.mark.parametrize("header", ["soon", "nan", "inf", ""])
def test_an_unreadable_retry_after_is_ignored(provider, make_backend, waits, header):
    provider.answer(reply(429, Retry_After=header))
    assert make_backend().send_messages([message()]) == 1
    assert waits[0] <= 0.3


def test_a_longer_retry_after_is_reported(provider, make_backend, waits):
    provider.answer(reply(429, Retry_After="61"))
    with pytest.raises(DeliveryFailed) as caught:
        make_backend().send_messages([message()])
    assert (caught.value.retry_after, waits, len(provider.requests)) == (61, [], 1)


def test_emailit_may_give_retry_after_in_the_body(provider, make_emailit, waits):
    body = {"error": "Rate limit exceeded", "retry_after": 2}
    provider.answer(reply(429, body), reply(429, body, Retry_After="3"))
    make_emailit().send_messages([message()])
    assert waits == [2, 3]


def test_a_key_in_progress_is_asked_again_after_a_second(provider, make_emailit, waits):
    provider.otherwise = reply(409, {"error": "Idempotency key in progress"})
    with pytest.raises(DeliveryUnknown):
        make_emailit().send_messages([message()])
    assert waits == [1, 1, 1]


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 408, 409, 413, 422, 451])
def test_no_other_4xx_is_retried(provider, make_backend, status):
    provider.answer(reply(status, {"error": {"code": "no", "message": "No."}}, Retry_After="1"))
    with pytest.raises(DeliveryFailed):
        make_backend().send_messages([message()])
    assert len(provider.requests) == 1


def test_a_refused_connection_is_retried_and_leaves_no_doubt(make_backend, waits):
    with pytest.raises(DeliveryFailed, match="refused"):
        make_backend(base_url=f"http://127.0.0.1:{free_port()}").send_messages([message()])
    assert len(waits) == 3


def test_a_refusal_does_not_undo_doubt(provider, make_backend):
    provider.answer(drop, reply(401))
    with pytest.raises(DeliveryUnknown):
        make_backend().send_messages([message()])
