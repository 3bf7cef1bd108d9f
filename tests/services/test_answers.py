"""Answers that are particular to one provider, and who may stand in for it."""

import time
from datetime import UTC, datetime

import pytest
from anymail.backends import postmark
from anymail.signals import pre_send
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown
from django_idemmail.models import Email
from tests.delivery.support import after_a_pass
from tests.providers.server import Provider, drop, reply
from tests.services import scripts
from tests.services.scripts import ANN, BOB, SCRIPTS
from tests.support.mail import message, send
from tests.support.processes import output

BATCH = {"to": [ANN, BOB], "merge_data": {ANN: {"n": 1}, BOB: {"n": 2}}, "template_id": "welcome"}
needs_boto = pytest.mark.providers


class RetryingPostmark(postmark.EmailBackend):
    def create_session(self):
        session = super().create_session()
        session.mount("http://", HTTPAdapter(max_retries=Retry(3, allowed_methods=None)))
        return session


def fails(**fields):
    with pytest.raises(DeliveryFailed) as raised:
        message(**fields).send()
    assert Email.objects.latest("created_at").status == "failed"
    return raised.value


def test_mailjets_refusal_is_raised_though_anymail_returns_quietly(use, server):
    server.answer(use("mailjet", backup=False).rejected)
    assert "send-0003" in str(fails(to=[ANN, BOB]))


def test_postmark_sends_nothing_if_one_address_is_invalid(use, server, smtp):
    use("postmark")
    server.answer(scripts.postmark_error(300, f"Invalid 'To' address: '{BOB}'."))
    fails(to=[ANN, BOB])
    assert (list(Email.objects.get().refused), smtp.received) == ([BOB], [])


@pytest.mark.parametrize("text", [scripts.postmark_inactive(ANN), "In words that Anymail misses"])
def test_no_backup_mails_whom_postmark_suppresses(use, server, smtp, text):
    use("postmark")
    server.answer(scripts.postmark_error(406, text))
    fails()
    assert (list(Email.objects.get().refused), smtp.received) == ([ANN], [])


def test_a_project_that_ignores_recipient_status_gets_no_error(use, server):
    server.answer(use("postmark", ignore_recipient_status=True).both_refused)
    assert message(to=[ANN, BOB]).send() == 0
    assert Email.objects.get().status == "failed"


def test_a_batch_that_runs_out_of_credit_halfway_goes_on_with_the_rest(use, server):
    use("postmark")
    server.answer(
        reply(200, [scripts.postmark_sent(ANN), {"ErrorCode": 405, "Message": "No credits"}]),
        reply(200, [scripts.postmark_sent(BOB)]),
    )
    assert send("", **BATCH).status == "sent"
    asked = [[one["To"] for one in request.json["Messages"]] for request in server.requests]
    assert (asked, Email.objects.get().refused) == ([[ANN, BOB], [BOB]], None)


def test_sparkpost_does_not_say_whom_it_refused(use, server):
    use("sparkpost")
    server.answer(scripts.sparkpost_results(1))
    assert send(to=[ANN, BOB]).status == "sent"


@needs_boto
@pytest.mark.parametrize("second", ["MESSAGE_REJECTED", "TEMPLATE_NOT_FOUND"])
def test_every_recipient_of_an_ses_template_fails(use, server, smtp, second):
    use("amazon_ses")
    server.answer(scripts.ses_template_results("TEMPLATE_NOT_FOUND", second))
    fails(subject="", body="", **BATCH)
    assert (len(server.requests), smtp.received) == (1, [])


@needs_boto
def test_ses_throttles_all_of_a_template_and_then_one_recipient(use, server):
    use("amazon_ses")
    server.answer(
        scripts.ses_template_results("ACCOUNT_THROTTLED", "ACCOUNT_THROTTLED"),
        scripts.ses_template_results("SUCCESS", "ACCOUNT_THROTTLED"),
        scripts.ses_template_results("SUCCESS"),
    )
    assert send("", "", **BATCH).status == "sent"
    assert [len(request.json["BulkEmailEntries"]) for request in server.requests] == [2, 2, 1]
    assert Email.objects.get().refused is None


@needs_boto
@pytest.mark.parametrize("name", ["amazon_ses", "django_ses"])
def test_ses_with_no_credentials_holds_the_mail(use, server, configure, name):
    without = {
        "amazon_ses": {"client_params": {"endpoint_url": server.url, "region_name": "eu-west-1"}},
        "django_ses": {"aws_access_key": None, "aws_secret_key": None},
    }
    use(name, backup=False, **without[name])
    configure(DELIVERY="worker")
    assert (after_a_pass().status, server.requests) == ("held", [])


@needs_boto
def test_botocore_does_not_retry_even_if_the_project_asks_it_to(use, server):
    options = scripts.anymail_ses_options(server.url)
    options["client_params"]["config"] = {"retries": {"max_attempts": 5, "mode": "standard"}}
    use("amazon_ses", **options)
    server.answer(drop)
    with pytest.raises(DeliveryUnknown):
        message().send()
    assert len(server.requests) == 1


@needs_boto
def test_django_ses_losing_its_look_at_the_quota_leaves_no_doubt(use, server, smtp):
    use("django_ses_v2", aws_auto_throttle=0.5)
    server.answer(drop)
    assert send().status == "sent"
    assert ([request.path for request in server.requests], len(smtp.received)) == (
        ["/v2/email/account"],
        1,
    )


def test_a_subclasss_own_retries_are_switched_off(use, server):
    use("postmark", backend=f"{__name__}.RetryingPostmark")
    server.answer(drop)
    with pytest.raises(DeliveryUnknown):
        message().send()
    assert len(server.requests) == 1


def test_retry_after_is_obeyed_through_anymail(use, server, configure):
    use("postmark", backup=False)
    server.answer(reply(429, Retry_After="0.3"))
    started = time.monotonic()
    assert send().status == "sent"
    assert time.monotonic() - started >= 0.3

    configure(DELIVERY="worker")
    server.answer(reply(429, Retry_After="7200"))
    email = after_a_pass("Later")
    assert (email.status, email.due_at.timestamp() > time.time() + 7000) == ("queued", True)


def test_a_malformed_api_key_is_in_no_error(use, server):
    use("postmark", backup=False, server_token="hush\nhush")
    assert "hush" not in f"{fails()} {Email.objects.get().events.get().detail}"
    assert not server.requests


def test_an_api_key_that_the_provider_quotes_is_not_in_history(use, server):
    use("postal", backup=False, api_key="hush")
    data = {"code": "InvalidServerAPIKey", "token": "hush"}
    server.answer(reply(200, {"status": "error", "data": data}))
    told = f"{fails()} {Email.objects.get().events.get().detail}"
    assert ("hush" in told, "InvalidServerAPIKey" in told) == (False, True)


def test_receivers_still_hear_of_their_own_backend(use, connect):
    heard = []
    use("postmark")
    connect(pre_send, lambda **kwargs: heard.append(1), sender=postmark.EmailBackend)
    send()
    assert heard == [1]


@pytest.mark.parametrize(
    "fields",
    [
        BATCH,
        {"template_id": "welcome"},
        {"to": [ANN, BOB], "merge_data": {}},
        {"to": [ANN, BOB], "merge_metadata": {ANN: {"n": 1}}},
        {"esp_extra": {"TemplateAlias": "welcome"}},
    ],
    ids=lambda fields: "+".join(fields),
)
def test_a_backup_is_not_asked_for_what_it_would_send_differently(
    use, server, smtp, configure, fields
):
    script = use("postmark")
    server.answer(scripts.postmark_error(1101), script.bad_key)
    fails(subject="", **fields)
    configure(DELIVERY="worker")
    assert after_a_pass("", **fields).status == "held"
    assert (len(server.requests), smtp.received) == (2, [])


def test_a_backup_does_not_send_early_what_the_primary_would_schedule(use, server, smtp):
    server.answer(use("mailgun").bad_key)
    fails(send_at=datetime(2100, 1, 1, tzinfo=UTC))
    assert (len(server.requests), smtp.received) == (1, [])


def test_tags_and_metadata_do_not_keep_mail_from_a_backup(use, server, smtp):
    server.answer(use("postmark").bad_key)
    send(tags=["receipt"], metadata={"order": 1})
    assert len(smtp.received) == 1


def test_only_the_same_provider_stands_in_for_a_template(use, server, configure):
    def service(name, url):
        return {"BACKEND": SCRIPTS[name].backend, "OPTIONS": SCRIPTS[name].options(url)}

    with Provider() as other, Provider() as twin:
        server.answer(SCRIPTS["postmark"].bad_key)
        twin.answer(SCRIPTS["postmark"].accepted)
        route = [("postmark", server.url), ("brevo", other.url), ("postmark", twin.url)]
        configure(SERVICES=[service(*one) for one in route])
        assert send(subject="", template_id=7).status == "sent"
    assert (len(other.requests), len(twin.requests)) == (0, 1)


@pytest.mark.providers
def test_no_providers_package_is_imported_unless_it_is_used(smtp, processes):
    code = """
        import sys
        from django.core.management import call_command
        call_command("check", verbosity=0, stdout=sys.stderr)
        send()
        # Anymail's signals, which import nothing else of it, are listened to from the start.
        print({"anymail.utils", "boto3", "botocore", "django_ses"} & set(sys.modules))
    """
    assert output(processes.script(code)) == "set()"
