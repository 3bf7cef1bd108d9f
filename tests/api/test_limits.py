"""Limits and credits: with the local-memory cache, with Redis, and with Redis gone."""

import pytest
import time_machine

from django_idemmail.models import Email, IdempotencyKey
from tests.api.support import created, parcel, refusal
from tests.support.redis import RedisServer

TWO = ["ann@example.com", "bob@example.com"]


@pytest.fixture
def frozen():
    with time_machine.travel("2030-01-01T23:00:00+00:00", tick=False) as traveller:
        yield traveller


@pytest.fixture
def redis(override):
    with RedisServer() as server:
        override(CACHES=server.caches)
        yield server


def limit_headers(response, prefix):
    return [int(response[f"{prefix}-{name}"]) for name in ("limit", "remaining", "reset")]


def test_nothing_is_limited_unless_set(api):
    response = api.send()
    assert not [name for name in response.headers if name.startswith("ratelimit")]
    assert api.credits is None


def test_each_distinct_recipient_costs_a_credit_and_a_replay_none(api):
    api.limit(credits=3)
    created(api.send("a", to=TWO, cc=TWO[0]))
    assert refusal(api.send("b", to=TWO)) == (402, "Insufficient credits")
    assert (api.credits, IdempotencyKey.objects.count()) == (1, 1)
    created(api.send("b"))
    assert refusal(api.send_parcel()) == (402, "insufficient_credits")
    assert api.send("a", to=TWO).status_code == 200
    assert (api.credits, Email.objects.count()) == (0, 2)


def test_a_batch_is_paid_for_as_far_as_the_credits_go(api, smtp):
    api.limit(credits=2)
    messages = [parcel(number, idempotency_key=str(number)) for number in range(3)]
    assert api.batch(messages)[2]["error"]["code"] == "insufficient_credits"
    api.limit(credits=5)
    assert [result["replayed"] for result in api.batch(messages)] == [True, True, False]
    assert (api.credits, len(smtp.received)) == (4, 3)


def test_the_daily_limit_is_exact_and_ends_at_midnight_utc(api, frozen):
    api.limit(daily_limit=3)
    assert limit_headers(api.send("a", to=TWO), "ratelimit-daily") == [3, 1, 3600]
    assert limit_headers(api.send("a", to=TWO), "ratelimit-daily") == [3, 1, 3600]
    over = api.send(to=TWO)
    assert (refusal(over), over["Retry-After"]) == ((429, "Daily limit exceeded"), "3600")
    assert [over.json()[name] for name in ("limit", "current", "retry_after")] == [3, 2, 3600]
    created(api.send())
    assert api.send("a", to=TWO).status_code == 429
    assert refusal(api.send_parcel()) == (429, "rate_limited")
    frozen.shift(3600)
    assert limit_headers(api.send(), "ratelimit-daily") == [3, 2, 86400]


def test_forwards_are_three_an_hour_replays_included(api, smtp, frozen):
    path = f"{api.sent()}/forward"
    assert api.post(path, {"to": "nobody"}).status_code == 400
    responses = [api.post(path, {"to": TWO}, key) for key in "aaba"]
    assert [response.status_code for response in responses] == [201, 200, 201, 429]
    assert limit_headers(responses[1], "ratelimit-forward") == [3, 1, 3600]
    assert responses[3]["Retry-After"] == "3600"
    created(api.send())
    frozen.shift(3600)
    assert api.post(path, {"to": TWO}, "a").status_code == 200
    assert len(smtp.received) == 4


@pytest.mark.parametrize("cache", ["local memory", "redis"])
def test_the_per_second_limit(api, request, cache):
    if cache == "redis":
        request.getfixturevalue("redis")
    frozen = request.getfixturevalue("frozen")
    api.limit(per_second_limit=2)
    assert limit_headers(api.send("a"), "ratelimit") == [2, 1, 1]
    assert api.send(to="nobody").status_code == 400
    assert limit_headers(api.send("a"), "ratelimit") == [2, 1, 1]
    assert limit_headers(api.send(to=TWO), "ratelimit") == [2, 0, 1]
    for over in (api.send("b"), api.send("a")):
        assert (refusal(over), over["Retry-After"]) == ((429, "Rate limit exceeded"), "1")
    frozen.shift(1)
    created(api.send("b"))


def test_losing_redis_never_duplicates_or_overcharges(api, smtp, redis):
    api.limit(per_second_limit=1000, daily_limit=1000, credits=10)
    keys = []
    for mishap in (redis.flush, redis.stop, redis.start):
        keys.append(f"order-{len(keys)}")
        created(api.send(keys[-1]))
        mishap()
        assert [api.send(key).status_code for key in keys] == [200] * len(keys)
    assert (api.credits, len(smtp.received)) == (7, 3)
