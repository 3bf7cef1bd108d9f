"""Emailit's own SDK against a live server."""

import emailit
import pytest
import requests

from tests.api.support import LATER, RECEIPT
from tests.support.processes import wait_until


@pytest.fixture
def sdk(live, live_server):
    return emailit.EmailitClient({"api_key": live.secret, "api_base": live_server.url})


def test_the_sdk_sends_and_reads(sdk, smtp):
    file = {"filename": "a.pdf", "content": "aGk=", "content_type": "application/pdf"}
    sent = sdk.emails.send(RECEIPT | {"attachments": [file]})
    wait_until(lambda: sdk.emails.get(sent.id).status == "delivered")
    assert type(sent).__name__ == "Email"
    assert sdk.emails.get_body(sent.id).text == "Thank you."
    assert "Subject: Receipt" in sdk.emails.get_raw(sent.id).raw
    assert sdk.emails.get_meta(sent.id).message_id == smtp.received[0].message["Message-ID"]
    assert [one.filename for one in sdk.emails.get_attachments(sent.id)] == ["a.pdf"]
    assert [one.id for one in sdk.emails.list({"limit": 5})] == [sent.id]


def test_the_sdk_moves_cancels_and_retries(sdk, smtp):
    scheduled = sdk.emails.send(RECEIPT | {"scheduled_at": LATER})
    assert (
        sdk.emails.update(scheduled.id, {"scheduled_at": "2098-01-01T00:00Z"}).status == "scheduled"
    )
    assert sdk.emails.cancel(scheduled.id).status == "canceled"
    smtp.fail("RCPT", "550 No")
    failed = sdk.emails.send(RECEIPT)
    wait_until(lambda: sdk.emails.get(failed.id).status == "failed")
    retried = sdk.emails.retry(failed.id)
    wait_until(lambda: sdk.emails.get(retried.id).status == "delivered")
    assert len(smtp.received) == 1


def test_the_sdk_can_carry_a_key(live, live_server, smtp):
    with requests.Session() as session:
        session.headers.update(live.headers | {"Idempotency-Key": "order-1"})
        config = {"api_key": live.secret, "api_base": live_server.url, "http_client": session}
        sdk = emailit.EmailitClient(config)
        sent = sdk.emails.send(RECEIPT)
        assert sdk.emails.send(RECEIPT).id == sent.id
        wait_until(lambda: sdk.emails.get(sent.id).status == "delivered")
    assert len(smtp.received) == 1


def test_the_sdk_manages_resources(sdk):
    for service, body, change in [
        (sdk.templates, {"name": "Hi", "subject": "Hi"}, {"name": "Hello"}),
        (sdk.domains, {"name": "example.org"}, {"name": "example.net"}),
        (sdk.api_keys, {"name": "cron"}, {"name": "jobs"}),
        (sdk.audiences, {"name": "Readers"}, {"name": "Writers"}),
        (sdk.contacts, {"email": "ann@example.com"}, {"first_name": "Ann"}),
    ]:
        made = service.create(body)
        with pytest.raises(emailit.ApiErrorException, match="already exists") as caught:
            service.create(body)
        assert caught.value.json_body["existing"]["id"] == made.id
        service.update(made.id, change)
        assert {name: service.get(made.id)[name] for name in change} == change
        assert made.id in [one.id for one in service.list()]
        assert service.delete(made.id).deleted
    assert sdk.templates.publish("parcel").alias == "parcel"
    assert sdk.domains.verify(sdk.domains.create({"name": "example.com"}).id).verified_at is None


def test_the_sdk_understands_errors(sdk, live):
    with pytest.raises(emailit.InvalidRequestException, match="Validation failed: to: 'ann'"):
        sdk.emails.send(RECEIPT | {"to": "ann"})
    live.limit(daily_limit=0)
    with pytest.raises(emailit.RateLimitException, match="Daily limit exceeded"):
        sdk.emails.send(RECEIPT)
    live.api_key.revoke()
    with pytest.raises(emailit.AuthenticationException, match="Invalid API key"):
        sdk.emails.list()
