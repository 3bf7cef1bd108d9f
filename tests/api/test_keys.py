"""The rules of Idempotency-Key, in both protocols and across doors."""

import json

import pytest
from django.db import OperationalError, connection, connections

from django_idemmail import clock
from django_idemmail.delivery import decisions
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.models import Email, IdempotencyKey, Status, Template
from tests.api.support import RECEIPT, Api, created, hold, parcel, refusal
from tests.support import mail


def test_a_repeat_gets_the_first_answer_and_sends_nothing(api, smtp):
    first, second = api.send("order-1"), api.send("order-1")
    assert (first.status_code, second.status_code) == (201, 200)
    assert second.content == first.content
    assert "Idempotent-Replayed" not in first
    assert second["Idempotent-Replayed"] == "true"
    assert "Idempotent-Request-Differs" not in second
    assert smtp.subjects == ["Receipt"]
    assert b"order-1" not in smtp.received[0].data
    email = Email.objects.get()
    assert (email.key, email.repeats, email.differing_repeats) == ("order-1", 1, 0)


def test_v1_replays_with_202(api, smtp):
    first, second = api.send_parcel("a/b: c"), api.send_parcel("a/b: c")
    assert (first.status_code, second.status_code) == (202, 202)
    assert first.json()["status"] == "queued"
    assert second.content == first.content
    assert second["Idempotent-Replayed"] == "true"
    assert smtp.subjects == ["Parcel 77"]


def test_without_a_key_every_request_sends(api, smtp):
    for _ in range(2):
        api.send()
        api.send_parcel()
    assert len(smtp.received) == 4
    assert not IdempotencyKey.objects.exists()


def test_keys_are_case_sensitive(api):
    assert [api.send(key).status_code for key in ("k", "K", "k" * 256)] == [201, 201, 201]


@pytest.mark.parametrize("key", ["", "a:b", "a/b", "a b", "é", "k" * 257])
def test_v2_refuses_a_bad_key(api, key):
    response = api.send(key)
    assert (response.status_code, response.json()) == (400, {"error": "Invalid Idempotency-Key"})
    assert "1 to 256" in response["Idempotency-Key-Problem"]
    assert not Email.objects.exists()


@pytest.mark.parametrize("key", ["", "a\tb", "\xff", "k" * 256])
def test_v1_refuses_a_bad_key(api, key):
    assert refusal(api.send_parcel(key)) == (400, "invalid_idempotency_key")


@pytest.mark.parametrize(
    "body", [RECEIPT | {"text": "Other"}, RECEIPT | {"to": "bob@example.com"}, {}, b"{not json"]
)
def test_v2_replays_whatever_the_new_body_is(api, smtp, body):
    first, second = api.send("k"), api.post("/v2/emails", body, "k")
    assert (second.status_code, second.content) == (200, first.content)
    assert second["Idempotent-Request-Differs"] == "true"
    assert Email.objects.get().differing_repeats == 1
    assert len(smtp.received) == 1


def test_v1_refuses_another_body(api, smtp):
    api.send_parcel("k")
    assert refusal(api.send_parcel("k", 78)) == (409, "idempotency_conflict")
    assert len(smtp.received) == 1


def test_v1_compares_the_request_not_its_spelling_or_the_template(api):
    first = api.send_parcel("k")
    Template.objects.all().delete()
    respelt = json.dumps(parcel(locale=None, attachments=[]), sort_keys=True, indent=2).encode()
    assert api.post("/v1/send", respelt, "k").content == first.content


def test_a_failed_request_frees_its_key(api):
    assert api.send("k", to="nobody").status_code == 400
    assert api.send_parcel("k", template_id="gone").status_code == 404
    assert not IdempotencyKey.objects.exists()
    created(api.send("k"))


def test_a_running_request_turns_others_away_until_its_lock_lapses(api, smtp, travel):
    hold(api, "k")
    emailit, frontmail = api.send("k"), api.send_parcel("k")
    assert refusal(emailit) == (409, "Idempotency key in progress")
    assert refusal(frontmail) == (503, "service_unavailable")
    assert emailit["Retry-After"] == frontmail["Retry-After"] == "1"
    created(api.send("another"))
    travel(5 * clock.MINUTE + 1)
    created(api.send("k"))
    assert len(smtp.received) == 2


def test_a_request_whose_lock_was_taken_over_stores_nothing(api, smtp, travel, monkeypatch):
    api.limit(credits=5)

    def overtaken(mailboxes):
        travel(5 * clock.MINUTE + 1)
        hold(api, "k")

    monkeypatch.setattr("django_idemmail.delivery.block_list.check", overtaken)
    assert api.send("k").status_code == 409
    assert (api.credits, Email.objects.count(), IdempotencyKey.objects.count()) == (5, 0, 1)


@pytest.mark.parametrize("key", ["k", None])
def test_a_commit_whose_answer_is_lost_counts_once(live, smtp, monkeypatch, key):
    live.limit(credits=5)

    def commit_and_drop():
        monkeypatch.undo()
        connection.commit()
        connection.close()
        raise OperationalError("The connection was lost.")

    monkeypatch.setattr(connections["default"], "commit", commit_and_drop)
    created(live.send(key))
    assert (live.credits, len(smtp.received)) == (4, 1)


def test_a_key_expires_without_the_purge(api, travel):
    api.send("k")
    travel(clock.DAY - 60)
    assert api.send("k").status_code == 200
    travel(120)
    assert api.send("k").status_code == 201


def test_a_released_key_sends_again(api, smtp):
    api.send("k")
    api.send("k")
    assert decisions.release_key(IdempotencyKey.objects.get())
    created(api.send("k"))
    assert len(smtp.received) == 2


def test_a_key_outlives_a_failed_delivery(api, smtp):
    smtp.fail("RCPT", "550 No such user")
    first = api.send("k")
    assert Email.objects.get().status == Status.FAILED
    assert api.send("k").content == first.content
    assert not smtp.received


def test_send_and_forward_share_their_keys(api, smtp):
    path = api.sent("k")
    assert api.post(f"{path}/forward", {"to": "bob@example.com"}, "k").status_code == 200
    assert len(smtp.received) == 1


def test_workspaces_have_keys_of_their_own(api, smtp):
    assert created(api.send("k"))["id"] != created(Api().send("k"))["id"]
    assert Api(api.workspace).send("k").status_code == 200
    assert not mail.send(key="k").replayed
    assert len(smtp.received) == 3


def test_each_protocol_replays_the_other_in_its_own_words(api, smtp):
    same = {"subject": "Parcel 77", "text": "It is on its way."}
    sent = created(api.send("from-v2", **same))
    assert api.send_parcel("from-v2").json()["message_id"] == sent["id"].replace("em_", "msg_")
    assert refusal(api.send_parcel("from-v2", 78)) == (409, "idempotency_conflict")
    queued = api.send_parcel("from-v1").json()
    replay = api.send("from-v1", **same)
    assert replay.json()["id"] == queued["message_id"].replace("msg_", "em_")
    assert "Idempotent-Request-Differs" not in replay
    assert len(smtp.received) == 2


def test_the_backend_shares_a_named_workspace(api, smtp, configure):
    configure(WORKSPACE=api.workspace.name)
    status = mail.send(key="from-backend")
    replay = api.send("from-backend")
    assert (replay.status_code, replay.json()["id"]) == (200, f"em_{status.id.hex}")
    assert "Idempotent-Request-Differs" not in replay
    created(api.send("from-api"))
    assert mail.send(key="from-api").replayed
    with pytest.raises(IdempotencyConflict):
        mail.send("Other", key="from-api")
    assert len(smtp.received) == 2


def test_a_backend_send_that_died_is_replayed_as_unknown(api, smtp, configure, travel):
    configure(WORKSPACE=api.workspace.name)
    mail.send(key="k")
    Email.objects.update(status=Status.SENDING, due_at=clock.after(60), finished_at=None)
    assert api.send("k").status_code == 409
    travel(61)
    assert api.send("k").json()["status"] == "unknown"
    assert len(smtp.received) == 1
