import pytest
from emailit import EmailitClient

from django_idemmail import record_event, suppress
from tests.api.conftest import api, live  # noqa: F401
from tests.api.support import LATER, Api
from tests.tracking.support import ANN, BOB, suppressed


@pytest.fixture
def own(api):  # noqa: F811
    return api


def test_both_protocols_report_and_filter_in_their_own_words(own):
    words = {
        "accepted": ("delivered", "sent"),
        "delivered": ("delivered", "delivered"),
        "deferred": ("attempted", "sent"),
        "bounced": ("bounced", "bounced"),
        "complained": ("complained", "complained"),
    }
    expected = {}
    for outcome, said in words.items():
        expected[id := own.sent().rpartition("em_")[2]] = said
        record_event(outcome, id=id)
    expected[own.sent(to="x@example.com", scheduled_at=LATER)[-32:]] = ("scheduled", "queued")
    suppress(BOB)
    expected[own.sent(to=BOB)[-32:]] = ("suppressed", "failed")
    for id, (emailit, frontmail) in expected.items():
        assert own.get(f"/v2/emails/em_{id}").json()["status"] == emailit
        assert own.get(f"/v1/messages/msg_{id}").json()["status"] == frontmail
        found = own.get(f"/v2/emails?status={emailit}").json()["data"]
        assert {one["id"][3:] for one in found} == {
            k for k, v in expected.items() if v[0] == emailit
        }
        found = own.get(f"/v1/history?status={frontmail}").json()["items"]
        same = {k for k, v in expected.items() if v[1] == frontmail}
        assert {one["message_id"][4:] for one in found} == same
    assert own.get("/v2/emails?status=failed").json()["data"] == []


def test_a_plain_failure_is_still_failed(own, smtp):
    smtp.fail("DOT", "554 5.6.0 No")
    own.sent()
    assert len(own.get("/v2/emails?status=failed").json()["data"]) == 1


def test_a_messages_events_include_its_reports(own):
    record_event("bounced", id=(id := own.sent()[-32:]))
    events = own.get(f"/v1/messages/msg_{id}").json()["events"]
    assert [event["type"] for event in events] == ["accepted", "sent", "bounced"]


def test_suppressions_stop_that_workspaces_mail_only(own, smtp):
    other = Api()
    entry = own.post("/v2/suppressions", {"email": " ANN@example.com", "type": "bounce"}).json()
    assert (entry["object"], entry["email"], entry["keep_until"]) == ("suppression", ANN, None)
    own.sent(to=[ANN, BOB])
    other.sent(to=[ANN, BOB])
    assert [one.recipients for one in smtp.received] == [[BOB], [ANN, BOB]]
    suppress(BOB)
    assert other.get("/v2/suppressions").json()["data"] == []
    for name in (entry["id"], ANN, BOB):
        assert other.request("DELETE", f"/v2/suppressions/{name}").status_code == 404
    assert Api(own.workspace, scope="sending").get("/v2/suppressions").status_code == 403


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"email": "ann"},
        {"email": ANN, "keep_until": "soon"},
        {"email": ANN, "type": "x" * 51},
        {"email": ANN, "reason": "x" * 1001},
    ],
)
def test_a_bad_entry_is_refused(own, body):
    assert (own.post("/v2/suppressions", body).status_code, suppressed()) == (400, [])


def test_an_entry_is_made_once_and_may_be_sent_back_as_it_was_read(own):
    entry = own.post("/v2/suppressions", {"email": ANN, "keep_until": LATER}).json()
    again = own.post("/v2/suppressions", {"email": ANN.upper()})
    assert (again.status_code, again.json()["existing"]) == (409, entry)
    path = f"/v2/suppressions/{ANN.upper()}"
    assert own.post(path, entry | {"reason": "Why"}).json()["keep_until"] == entry["keep_until"]
    changed = own.post(path, {"keep_until": None, "type": None}).json()
    assert (changed["keep_until"], changed["reason"], changed["type"]) == (None, "Why", "recipient")
    assert len(own.get("/v2/suppressions?search=ann&type=recipient").json()["data"]) == 1


def test_emailits_own_client(live, live_server):  # noqa: F811
    client = EmailitClient({"api_key": live.secret, "api_base": live_server.url}).suppressions
    entry = client.create({"email": ANN, "type": "hard_bounce", "reason": "Manual"})
    assert client.update(entry.id, {"reason": "Updated"}).reason == "Updated"
    assert [one["email"] for one in client.list()] == [client.get(entry.id).email]
    client.delete(entry.id)
    assert suppressed() == []
