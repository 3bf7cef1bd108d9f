"""Under gunicorn: races, a database that goes away, and HTTP as real clients speak it."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
import requests
from django.contrib.auth.models import Group
from django.db import connection

from django_idemmail.models import Audience, Email, Status
from tests.api.support import RECEIPT, parcel, refusal
from tests.support.processes import wait_until
from tests.support.proxy import Proxy

BUSY = ("--workers=6",)


def race(url, headers, bodies):
    start = threading.Barrier(len(bodies))

    def post(body):
        start.wait()
        return requests.post(url, json=body, headers=headers)

    with ThreadPoolExecutor(len(bodies)) as threads:
        return list(threads.map(post, bodies))


def statuses(responses):
    return Counter(response.status_code for response in responses)


def all_sent():
    wait_until(lambda: not Email.objects.exclude(status=Status.SENT).exists())


def test_32_requests_with_one_key_give_one_email_and_one_charge(live, smtp, gunicorn):
    url = gunicorn(*BUSY)
    live.limit(credits=100)
    emailit = race(f"{url}/v2/emails", live.headers | {"Idempotency-Key": "a"}, [RECEIPT] * 32)
    assert statuses(emailit)[201] == 1
    assert set(statuses(emailit)) <= {200, 201, 409}
    frontmail = race(f"{url}/v1/send", live.headers | {"Idempotency-Key": "b"}, [parcel()] * 32)
    for responses in (emailit, frontmail):
        assert len({response.content for response in responses if response.ok}) == 1
    assert all("still running" in response.text for response in frontmail if not response.ok)
    messages = [parcel(number, idempotency_key=str(number)) for number in range(30)]
    batches = [{"messages": messages[:: -1 if number % 2 else 1]} for number in range(8)]
    assert statuses(race(f"{url}/v1/send-batch", live.headers, batches))[200] >= 1
    all_sent()
    assert (len(smtp.received), len(set(smtp.subjects)), live.credits) == (32, 32, 68)


def test_limits_and_creates_are_exact_in_a_race(live, gunicorn):
    url = gunicorn(*BUSY, IDEMMAIL={"DELIVERY": "worker"})
    live.limit(credits=5)
    assert statuses(race(f"{url}/v2/emails", live.headers, [RECEIPT] * 16)) == {201: 5, 402: 11}
    live.limit(credits=None, daily_limit=8)
    assert statuses(race(f"{url}/v2/emails", live.headers, [RECEIPT] * 16)) == {201: 3, 429: 13}
    responses = race(f"{url}/v2/audiences", live.headers, [{"name": "Readers"}] * 16)
    assert statuses(responses) == {201: 1, 409: 15}
    named = {response.json().get("existing", response.json())["id"] for response in responses}
    assert named == {Audience.objects.get().public_id}


@pytest.mark.parametrize("atomic", [False, True])
def test_a_view_of_the_projects_runs_once_in_a_race(live, gunicorn, atomic):
    database = {**connection.settings_dict, "ATOMIC_REQUESTS": atomic}
    url = gunicorn(*BUSY, ROOT_URLCONF="tests.api.views", DATABASES={"default": database})
    responses = race(f"{url}/method", {"Idempotency-Key": str(uuid4())}, [{}] * 32)
    assert set(statuses(responses)) <= {201, 409}
    assert {response.json()["name"] for response in responses if response.ok} == {
        Group.objects.get().name
    }


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
def test_the_answer_does_not_wait_for_the_mail_server(live, smtp, gunicorn, interface):
    answered = threading.Event()
    smtp.fail("MAIL", before=lambda: answered.wait(60))
    url = gunicorn(
        f"--worker-class={'asgi' if interface == 'asgi' else 'sync'}", interface=interface
    )
    chunked = iter([json.dumps(RECEIPT).encode()])
    response = requests.post(f"{url}/v2/emails", chunked, headers=live.headers)
    assert (response.status_code, smtp.received) == (201, [])
    answered.set()
    all_sent()
    assert smtp.subjects == ["Receipt"]


def test_without_the_database_nothing_is_processed(live, smtp, gunicorn, server_database):
    port = (
        connection.settings_dict["PORT"] or {"postgresql": 5432, "mysql": 3306}[connection.vendor]
    )
    headers = live.headers | {"Idempotency-Key": str(uuid4())}
    with Proxy(int(port)) as proxy:
        database = {**connection.settings_dict, "PORT": proxy.port, "CONN_MAX_AGE": None}
        url = gunicorn(ROOT_URLCONF="tests.api.views", DATABASES={"default": database})

        def post(path, body):
            return requests.post(url + path, json=body, headers=headers)

        proxy.cut()
        assert refusal(post("/v2/emails", RECEIPT)) == (503, "Idempotency unavailable")
        assert refusal(post("/v1/send", parcel())) == (503, "service_unavailable")
        assert (post("/method", {}).status_code, Group.objects.count()) == (503, 0)
        proxy.up = True
        assert post("/v2/emails", RECEIPT).status_code == 201
        all_sent()
        proxy.cut()
        proxy.up = True
        assert post("/v2/emails", RECEIPT).status_code == 200
    assert smtp.subjects == ["Receipt"]
