"""All that the released code stored is whole after the upgrade."""

from uuid import UUID

import pytest

from tests.upgrade.conftest import KEPT_KEYS, UNSETTLED_KEYS
from tests.upgrade.project.messages import HTML, LARGE, TEXT
from tests.upgrade.project.reading import checksum

pytestmark = pytest.mark.upgrade


def both(*states):
    return [f"{state}{kind}" for state in states for kind in ("", "-sealed")]


WAITING = [*both("queued", "unclaimed", "deferred", "held"), "queued-v1", "queued-v2", "scheduled"]


def arrivals(mail):
    return sorted(
        (one.message["Subject"], one.sender, one.recipients, checksum(one.data)) for one in mail
    )


def subjects(mail):
    return [subject for subject, *_ in arrivals(mail)]


def statuses(history, subjects):
    return {history[subject]["status"] for subject in subjects}


def test_the_released_code_left_mail_in_every_state(runs):
    expected = {
        "delivered": both("sent", "partly"),
        "accepted": [*both("queued", "unclaimed", "sending"), "queued-v1", "queued-v2"],
        "attempted": both("deferred"),
        **{status: both(status) for status in ("held", "failed", "unknown")},
        **{status: [status] for status in ("scheduled", "canceled")},
    }
    for status, names in expected.items():
        assert statuses(runs.stored.history, names) == {status}


def test_every_kind_of_key_replays(runs):
    first = runs.stored.use_every_kind_of_key
    assert len({result["id"] for result in first.values()}) == 14
    expected = {kind: result | {"replayed": True} for kind, result in first.items()}
    assert runs.new.at_once.use_every_kind_of_key == expected


def test_a_key_still_refuses_another_email(runs):
    assert runs.new.at_once.reuse_a_key_for_another_email == "conflict"


def test_a_key_replays_whatever_the_state_of_its_email(runs):
    for run, names in [(runs.new.at_once, KEPT_KEYS), (runs.new.later, KEPT_KEYS + UNSETTLED_KEYS)]:
        ids = {name: UUID(runs.stored.history[name]["id"].removeprefix("em_")) for name in names}
        assert run.send_again == {
            name: {"id": str(ids[name]), "key": name, "replayed": True} for name in names
        }


def test_kept_responses_replay_byte_for_byte(runs):
    replays = runs.new.at_once.make_requests
    assert replays == runs.old.at_once.make_requests
    for name, first in runs.stored.make_requests.items():
        assert 200 <= first["status"] < 300
        # A batch marks each replay in its body.
        assert replays[name]["body"] == first["body"].replace('"replayed":false', '"replayed":true')
        assert replays[name]["Location"] == first["Location"]


def test_migrating_reading_and_repeating_send_nothing(runs):
    assert subjects(runs.new.at_once.mail) == []


def test_api_keys_keep_their_rights(runs):
    expected = {"full": 200, "sending": 403, "deleted": 401, "stranger": 404}
    assert runs.new.at_once.try_api_keys == expected


def test_the_api_shows_what_it_showed(runs):
    old, new = runs.old.at_once.read_in_api, runs.new.at_once.read_in_api
    assert new.keys() == runs.stored.history.keys()
    for subject, shown in old.items():
        assert {name: new[subject][name] for name in shown} == shown
    assert new["queued"]["body"] == {"text": TEXT, "html": HTML}
    assert new["queued"]["attachments"][0]["content"] == checksum(LARGE)


def test_the_admin_shows_what_it_showed(runs):
    new = runs.new.at_once.read_in_admin
    assert new == runs.old.at_once.read_in_admin
    assert new["held"]["shows the text"]
    assert new["held-sealed"]["shows the text"]
    assert new["held"]["downloads"]['attachment; filename="large.pdf"'] == checksum(LARGE)


def test_waiting_mail_arrives_once_and_as_it_would_have(runs):
    later = runs.new.later
    assert subjects(later.mail) == sorted([*WAITING, *both("partly")])
    assert arrivals(later.mail) == arrivals(runs.old.later.mail)
    assert statuses(later.history, WAITING) == {"delivered"}


def test_partly_sent_mail_goes_only_to_the_rest(runs):
    partly = [one for one in runs.new.later.mail if "partly" in one.message["Subject"]]
    assert [one.recipients for one in partly] == [["full@example.com"]] * 2


def test_mail_that_was_being_sent_becomes_unknown(runs):
    assert statuses(runs.new.later.history, both("sending", "unknown")) == {"unknown"}


def test_finished_mail_can_be_resent(runs):
    mail = runs.new.resent.mail
    assert subjects(mail) == sorted([*both("failed", "unknown", "sending"), "canceled"])
    assert arrivals(mail) == arrivals(runs.old.resent.mail)
