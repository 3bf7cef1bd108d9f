"""`@idempotent` inside the project's transaction."""

import random
import time
from uuid import uuid4

import pytest
import time_machine
from django.contrib.auth.models import Group, User
from django.db import connection, transaction
from django.http import HttpResponse
from django.test import Client
from django.urls import path
from rest_framework.decorators import api_view

from django_idemmail.api import idempotent
from tests.host.support import ISOLATIONS, in_threads, on, only, pause, paused, sql

pytestmark = pytest.mark.host

KEY = "0b0e5c1e-6c53-4bd4-9d0c-3f6f6e0f8a11"
in_the_view, before_the_commit = [], []


def content(size):
    return random.Random(0).randbytes(size)


@idempotent
def create(request):
    group = Group.objects.create(name=uuid4().hex)
    while in_the_view:
        in_the_view.pop()()
    return HttpResponse(content(request.data["size"]), status=201, headers={"Name": group.name})


@api_view(["POST"])
def view(request):
    User.objects.exists()  # As authentication would, it fixes a repeatable-read snapshot.
    response = create(request)
    while before_the_commit:
        before_the_commit.pop()()
    return response


urlpatterns = [path("groups", view)]


@pytest.fixture(autouse=True)
def _atomic_requests(site):
    site.database["ATOMIC_REQUESTS"] = True
    site.settings["ROOT_URLCONF"] = __name__


def post(size=10):
    client = Client(raise_request_exception=False, headers={"Host": "localhost"})
    return client.post(
        "/groups", {"size": size}, "application/json", headers={"Idempotency-Key": KEY}
    )


def outcome(response):
    return response.status_code, "Idempotent-Replayed" in response


@on(*ISOLATIONS, "pgbouncer")
def test_the_view_runs_once_though_its_commit_hook_raises(site):
    def scenario():
        in_the_view.append(lambda: transaction.on_commit(lambda: 1 / 0))
        first = post()
        with time_machine.travel(time.time() + 3600):
            return outcome(first), outcome(post())

    assert site.run(scenario) == [[500, False], [201, True]]
    assert Group.objects.count() == 1


def break_a_deferred_constraint():
    Group.permissions.through.objects.create(group_id=0, permission_id=0)


def lose_the_connection():
    if connection.vendor == "postgresql":
        [(own,)] = sql("SELECT pg_backend_pid()")
        in_threads(lambda _: sql(f"SELECT pg_terminate_backend({own}, 10000)"), 1)
    else:
        [(own,)] = sql("SELECT CONNECTION_ID()")
        in_threads(lambda _: sql(f"KILL {own}"), 1)


def raise_an_error():
    raise ZeroDivisionError


@on("default", "repeatable-read")
@pytest.mark.parametrize(
    "mishap",
    [
        pytest.param("break_a_deferred_constraint", marks=only("sqlite", "postgresql")),
        pytest.param("lose_the_connection", marks=only("postgresql", "mysql")),
        "raise_an_error",
    ],
)
def test_the_retry_runs_when_the_commit_failed(site, mishap):
    def scenario(mishap):
        before_the_commit.append(globals()[mishap])
        first = post()
        connection.close()  # The test client does not, as a server would.
        return [outcome(response) for response in (first, post(), post())]

    assert site.run(scenario, mishap) == [[500, False], [201, False], [201, True]]
    assert Group.objects.count() == 1


def test_the_retry_runs_when_the_process_was_killed(site):
    def scenario():
        in_the_view.append(pause)
        post()

    def retry():
        return outcome(post())

    process = paused(site.start(scenario))
    process.kill()
    process.wait()
    assert site.run(retry) == [201, False]
    assert Group.objects.count() == 1


@only("postgresql", "mysql")
@on(*ISOLATIONS, "pgbouncer")
def test_a_twin_is_turned_away_while_the_first_runs(site):
    def scenario():
        twins = []
        in_the_view.append(lambda: twins.extend(in_threads(lambda _: post(), 1)))
        first = post()
        last = in_threads(lambda _: post(), 1)
        return [outcome(response) for response in (first, *twins, *last)]

    assert site.run(scenario, deadline=30) == [[201, False], [409, False], [201, True]]
    assert Group.objects.count() == 1


@only("postgresql", "mysql")
def test_it_needs_no_second_connection(site):
    def scenario():
        return outcome(post()), outcome(post())

    site.use_role(1)
    assert site.run(scenario) == [[201, False], [201, True]]
    assert Group.objects.count() == 1


@on("default", "pymysql")
@pytest.mark.parametrize("atomic", [True, False], ids=["atomic", "autocommit"])
def test_a_response_of_20_mb_is_replayed_whole(site, atomic):
    def scenario(size):
        answers = [post(size), post(size)]
        return [(*outcome(answer), answer.content == content(size)) for answer in answers]

    site.database["ATOMIC_REQUESTS"] = atomic
    assert site.run(scenario, 20_000_000) == [[201, False, True], [201, True, True]]
    assert Group.objects.count() == 1
