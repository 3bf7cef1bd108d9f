"""The HTTP API under gunicorn, and `idempotent` beside drf-idempotency's database store."""

import random
from contextlib import nullcontext
from functools import partial
from uuid import uuid4

from django.db import connection

from benchmarks.api_site.load import WORKERS, exchange, gunicorn, post
from benchmarks.api_site.models import Payment
from benchmarks.harness.delay import database_away
from benchmarks.harness.measure import interleave, timed
from benchmarks.harness.report import Comparison, Table, per_second
from django_idemmail.models import ApiKey, Contact, Domain, Email, Template, Workspace

SETTINGS = "benchmarks.api_site.settings"
DATABASES = ["postgresql"]
REQUIRES = ["django>=5.2,<5.3", "drf-idempotency==1.0.0", "gunicorn"]

TEXT = "Your parcel is on its way. " * 38
HTML = "<p>Your parcel is on its way.</p>" * 90
_VIEWS = ("bare", "ours", "theirs")


def run(quick):
    rounds, count = (3, 200) if quick else (9, 400)
    print(f"\nGunicorn has {WORKERS} sync workers, which keep their connections unless it says so.")
    _in_a_transaction(rounds, count)
    with gunicorn(CONN_MAX_AGE=None) as address:
        _decorator(address, rounds, count)
        _sending(address, rounds, count)


def _rate(address, request, model, count, *, status, replay_status=None):
    """Requests a second: first ones or, with `replay_status`, their repeats."""
    requests = [request(Idempotency_Key=uuid4()) for _ in range(count)]
    before = model.objects.count()
    seconds = timed(lambda: exchange(address, requests, status=status))
    if replay_status:
        seconds = timed(lambda: exchange(address, requests, status=replay_status))
    if model.objects.count() != before + count:
        raise AssertionError("A request did not take effect exactly once.")
    return count / seconds


def _payments(address, path, count, **options):
    request = partial(post, f"/{path}", {"amount": 1042})
    return partial(_rate, address, request, Payment, count, status=201, **options)


def _in_a_transaction(rounds, count):
    table = Comparison("`idempotent` under `ATOMIC_REQUESTS`, first request")
    compare = partial(table.faster, unit=per_second)
    for case, distance, age, share in [
        ("1 ms away, `CONN_MAX_AGE = 0`", 0.001, 0, 10),
        ("1 ms away", 0.001, None, 5),
        ("Local, `CONN_MAX_AGE = 0`", 0, 0, 8),
        ("Local", 0, None, 1),
    ]:
        with database_away(distance) if distance else nullcontext():
            port = connection.settings_dict["PORT"]
            with gunicorn(ATOMIC_REQUESTS=True, CONN_MAX_AGE=age, PORT=port) as address:
                cases = {path: _payments(address, path, count // share) for path in _VIEWS}
                interleave(cases, 1)  # Warms the workers up.
                rates = interleave(cases, rounds)
        compare(case, rates["ours"], "drf-idempotency", rates["theirs"], at_least=2)
        compare(case, rates["ours"], "the bare view", rates["bare"])


def _decorator(address, rounds, count):
    cases = {path: _payments(address, path, count) for path in _VIEWS}
    cases |= {
        (path,): _payments(address, path, count, replay_status=201) for path in ("ours", "theirs")
    }
    cases |= {
        f"{path}, mixed": partial(_mixed, address, path, count) for path in ("ours", "theirs")
    }
    empty = [post("/empty", {"amount": 1042})] * count
    cases["empty"] = lambda: count / timed(lambda: exchange(address, empty, status=201))
    interleave(cases, 1)  # Warms the workers up.
    rates = interleave(cases, rounds)
    table = Comparison("`idempotent` outside a transaction")
    compare = partial(table.faster, unit=per_second)
    compare("First request", rates["ours"], "drf-idempotency", rates["theirs"], at_least=1.5)
    compare("Replay", rates["ours",], "drf-idempotency", rates["theirs",], at_least=1.5)
    compare("Both, shuffled", rates["ours, mixed"], "drf-idempotency", rates["theirs, mixed"])
    compare("First request", rates["ours"], "the bare view", rates["bare"])
    compare("Replay", rates["ours",], "a DRF view that does nothing", rates["empty"])


def _mixed(address, path, count):
    """Requests a second when half are replays, in no order that could be guessed."""
    requests = [post(f"/{path}", {"amount": 1042}, Idempotency_Key=uuid4()) for _ in range(count)]
    exchange(address, requests[::2], status=201)
    random.Random(0).shuffle(requests)
    return count / timed(lambda: exchange(address, requests, status=201))


def _client(name, **limits):
    workspace = Workspace.objects.create(name=name, **limits)
    Template.objects.create(
        workspace=workspace,
        name="Parcel",
        alias="parcel",
        to="{{email}}",
        subject="Parcel {{parcel}}",
        text="Parcel {{parcel}}: " + TEXT,
        html="<h1>Parcel {{parcel}}</h1>" + HTML,
    )
    if limits:
        Domain.objects.create(workspace=workspace, name="example.com")
        Contact.objects.create(workspace=workspace, email="bob@example.com", unsubscribed=True)
    return partial(post, Authorization=f"Bearer {ApiKey(workspace=workspace, name=name).issue()}")


def _sending(address, rounds, count):
    free, metered = _client("free"), _client("metered", credits=10**9, daily_limit=10**9)
    email = {"from": "shop@example.com", "to": "ann@example.com", "subject": "Parcel 77"}
    email |= {"text": TEXT, "html": HTML}

    def contestant(client, **options):
        request = partial(client, "/v2/emails", email)
        return partial(_rate, address, request, Email, count // 2, status=201, **options)

    cases = {
        "First request": contestant(free),
        "First request, with credits, a daily limit, a domain and contacts": contestant(metered),
        "Replay": contestant(free, replay_status=200),
    }
    table = Table("`POST /v2/emails`, 4 KB, queued for a worker", "Case", "Requests")
    for name, rate in interleave(cases, rounds).items():
        table.row(name, per_second(rate))

    cases = {batch: partial(_hundred, address, free, batch=batch) for batch in (True, False)}
    seconds = interleave(cases, rounds)
    Comparison("100 messages from one client").faster(
        "`POST /v1/send-batch`", seconds[True], "100 of `POST /v1/send`", seconds[False], at_least=5
    )


def _hundred(address, client, *, batch):
    messages = [
        {"template_id": "parcel", "template_params": {"email": f"c{n}@example.com", "parcel": n}}
        for n in range(100)
    ]
    if batch:
        keyed = [message | {"idempotency_key": str(uuid4())} for message in messages]
        requests = [client("/v1/send-batch", {"messages": keyed})]
    else:
        requests = [client("/v1/send", message, Idempotency_Key=uuid4()) for message in messages]
    before = Email.objects.count()
    seconds = timed(lambda: exchange(address, requests, status=200 if batch else 202, at_once=1))
    if Email.objects.count() != before + len(messages):
        raise AssertionError("Not every message was accepted.")
    return seconds
