from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection, connections
from django.test.utils import CaptureQueriesContext
from rest_framework.decorators import api_view
from rest_framework.test import APIClient

from django_idemmail import clock
from django_idemmail.api import idempotent
from django_idemmail.delivery import decisions
from django_idemmail.exceptions import ConfigurationError
from django_idemmail.models import IdempotencyKey
from tests.api import views

pytestmark = pytest.mark.urls("tests.api.views")


@pytest.fixture(params=[False, True], ids=["autocommit", "ATOMIC_REQUESTS"])
def atomic(request, transactional_db, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", request.param)
    return request.param


def post(path="/method", body='{"a": 1, "b": 2}', *, key="k", user=1, **headers):
    client = APIClient(raise_request_exception=False)
    client.force_authenticate(user and User(pk=user))
    headers |= {} if key is None else {"Idempotency-Key": key}
    as_json = {} if isinstance(body, dict) else {"content_type": "application/json"}
    return client.post(path, body, headers=headers, **as_json)


def runs():
    return Group.objects.count()


def from_another_thread(responses):
    def ask():
        try:
            responses.append(post())
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(ask).result()


@pytest.mark.parametrize("path", ["/method", "/function"])
def test_a_repeat_gets_the_first_response(atomic, path):
    first = post(path)
    for repeat in (post(path), post(path, '{"b":2,"a":1}', key='"k"')):
        assert (repeat.status_code, repeat.content) == (201, first.content)
        assert (repeat["Location"], repeat["Content-Type"]) == ("/there", "application/json")
        assert (repeat["Idempotent-Replayed"], dict(repeat.cookies)) == ("true", {})
        assert "Set-Cookie" not in repeat
    assert "Idempotent-Replayed" not in first
    assert runs() == 1


def test_on_postgresql_a_key_costs_two_statements_and_a_replay_one(atomic):
    if connection.vendor != "postgresql":
        pytest.skip("Other databases cannot write and read in one statement")
    for expected in (2, 1):
        with CaptureQueriesContext(connection) as queries:
            assert post("/unread").status_code == 201
        assert len([one for one in queries if one["sql"] not in ("BEGIN", "COMMIT")]) == expected


@pytest.mark.parametrize("key", ["k", "č"])
def test_an_expired_key_is_won_anew(atomic, travel, key):
    key = key.encode().decode("latin-1")
    first = post(key=key)
    travel(clock.DAY + 60)
    second, replay = post(key=key), post(key=key)
    assert first.content != second.content == replay.content
    assert (runs(), IdempotencyKey.objects.count()) == (2, 1)


def test_another_request_under_the_key_is_a_conflict(db):
    post(body='{"a": 0.1}')
    others = [post(), post(body='{"a": 0.10000000000000000001}')]
    others += [post(path, '{"a": 0.1}') for path in ("/function", "/method?x=1")]
    assert [response.status_code for response in others] == [409] * 4
    assert runs() == 1


def test_keys_belong_to_a_user_or_to_the_given_scope(db):
    assert post(user=1).content != post(user=2).content
    for user, tenant in ((1, "a"), (2, "a"), (1, "b")):
        post("/strict", user=user, x_tenant=tenant)
    assert runs() == 4


def test_rows_in_a_scope_are_told_apart_by_their_ids_not_their_text(db):
    assert repr(User(pk=1)) == repr(User(pk=2))
    for user, tenant in ((1, "a"), (1, "a"), (2, "a"), (1, "b")):
        post("/pair", user=user, x_tenant=tenant)
    assert runs() == 3


@pytest.mark.parametrize("padding", [0, 5 * 2**20], ids=["small", "large"])
def test_deeply_nested_json_is_the_views_business(db, override, padding):
    override(DATA_UPLOAD_MAX_MEMORY_SIZE=None)
    body = "[" * 1200 + "]" * 1200 + " " * padding
    assert [post("/unread", one).status_code for one in (body, body, "[]")] == [201, 201, 409]


class TokenUser:
    is_authenticated = True


@pytest.mark.parametrize("user", [User(first_name="Ann"), TokenUser()], ids=["unsaved", "plain"])
def test_a_user_who_cannot_be_told_from_others_is_an_error(db, user):
    client = APIClient()
    client.force_authenticate(user)
    with pytest.raises(ConfigurationError, match="scope="):
        client.post("/method", headers={"Idempotency-Key": "k"})
    assert runs() == 0


def test_an_anonymous_key_must_be_hard_to_guess(db):
    assert "UUID" in post(user=None).json()["detail"]
    assert "UUID" in post("/strict", x_tenant="").json()["detail"]
    key = str(uuid4())
    assert post(user=None, key=key).content == post(user=None, key=key).content
    assert runs() == 1


@pytest.mark.parametrize(
    ("quoted", "bare"),
    [('"order:1/2"', "order:1/2"), (r'"a \"b\" \\"', 'a "b" \\'), ('"č"', "č")],
)
def test_any_printable_key_works_in_the_drafts_form_and_bare(db, quoted, bare):
    first, second = (post(key=key.encode().decode("latin-1")) for key in (quoted, bare))
    assert (first.status_code, second.content, runs()) == (201, first.content, 1)
    assert IdempotencyKey.objects.get().label == bare


@pytest.mark.parametrize("key", ['""', '"a', '"a", "b"', '"a";x=1', "\xe9", "k" * 257])
def test_a_key_that_cannot_be_read_is_refused(db, key):
    assert (post(key=key).status_code, runs()) == (400, 0)


def test_a_space_in_a_key_reaches_nobody_elses_response(db):
    post("/strict", key="k", x_tenant="a scope:b")
    post("/strict", key="k scope:a", x_tenant="b")
    assert runs() == 2


def test_requests_without_a_key(db, client):
    assert [post(key=None).status_code, post(key=None).status_code] == [201, 201]
    assert client.get("/method", headers={"Idempotency-Key": "k"}).status_code == 201
    assert [post("/strict", key=None).status_code, post(key="a\tb").status_code] == [400, 400]
    assert (runs(), IdempotencyKey.objects.count()) == (3, 0)


@pytest.mark.parametrize(("then", "status"), [("raise", 400), ("refuse", 402), ("crash", 500)])
def test_an_error_frees_the_key(atomic, then, status):
    assert post(f"/method?then={then}").status_code == status
    assert post().status_code == 201


def test_a_second_request_is_turned_away_while_the_first_runs(atomic):
    if atomic and connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer, so the second request waits")
    responses = []
    views.while_running.append(lambda: from_another_thread(responses))
    assert post().status_code == 201
    assert (responses[0].status_code, responses[0]["Retry-After"], runs()) == (409, "1", 1)


@pytest.mark.parametrize("atomic", [True], indirect=True)
def test_a_lock_in_a_transaction_lasts_as_long_as_that(atomic, server_database, travel):
    responses = []
    views.while_running.extend([lambda: from_another_thread(responses), lambda: travel(301)])
    assert (post().status_code, responses[0].status_code) == (201, 409)
    assert Group.objects.get().name == post().json()["name"]


@pytest.mark.parametrize("atomic", [True], indirect=True)
def test_repeatable_read_keeps_the_response_too(atomic, server_database, monkeypatch):
    level = 3 if connection.vendor == "postgresql" else "repeatable read"
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"isolation_level": level})
    connection.close()
    first, second = (post("/strict", x_tenant="a") for _ in range(2))
    connection.close()
    assert (second.status_code, second.content, runs()) == (201, first.content, 1)


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_released_or_expired_key_runs_again(db, travel, override, use_tz):
    override(USE_TZ=use_tz, TIME_ZONE="America/Chicago")
    post(), post()
    assert decisions.release_key(IdempotencyKey.objects.get())
    post(), post()
    travel(clock.DAY - 60)
    post()
    travel(120)
    post(), post()
    assert runs() == 3


def test_uploads_are_compared_by_content(db):
    responses = [post(body={"f": SimpleUploadedFile("a", text)}) for text in (b"12", b"12", b"13")]
    assert [response.status_code for response in responses] == [201, 201, 409]
    assert (responses[0].json()["sizes"], runs()) == ([2], 1)


def test_a_streamed_response_is_not_run_twice(db):
    assert [post("/method?then=stream").status_code for _ in range(2)] == [200, 409]
    assert runs() == 1


def test_a_misplaced_decorator_says_where_it_goes():
    for view in (views.Method, api_view(["POST"])(views.work)):
        with pytest.raises(TypeError, match="below @api_view"):
            idempotent(view)
