import json
import logging

import pytest
from django.core import mail
from django.utils.log import AdminEmailHandler

from django_idemmail import record_event
from django_idemmail.models import Email, Suppression
from tests.api.support import Api
from tests.providers.server import Provider
from tests.support.mail import LOCMEM, SMTP, connection, deliver, mail_settings, message, send

STAGING = "staging@example.org"
ANYMAIL = "anymail.backends.test.EmailBackend"


class Signed(mail.EmailMessage):
    def message(self, **options):
        built = super().message(**options)
        built["X-Signature"] = "ok"
        return built


@pytest.fixture(autouse=True)
def _staging(_site, configure):
    configure(REDIRECT_TO=STAGING)


@pytest.mark.urls("django_idemmail.urls")
def test_every_door(smtp, configure, override):
    Api().send()
    override(
        ADMINS=["ops@example.com"]
        if mail_settings().get("MAILERS")
        else [("Ops", "ops@example.com")]
    )
    AdminEmailHandler().emit(logging.makeLogRecord({"msg": "Trouble", "levelname": "ERROR"}))
    Signed("Signed", "Text", to=["ann@example.com"]).send()
    configure(REDIRECT_TO=None, DELIVERY="worker")
    send("Queued before the copy was made")
    configure(REDIRECT_TO=STAGING)
    deliver()
    override(**mail_settings(SMTP, host=smtp.host, port=smtp.port))
    connection().send_messages([message("A transport alone")])
    assert [one.recipients for one in smtp.received] == [[STAGING]] * 5
    assert all("@example.com" in one.message["X-Original-Recipients"] for one in smtp.received)


@pytest.mark.parametrize("build", [mail.EmailMessage, Signed])
def test_anymails_data_names_no_real_recipient(configure, build):
    configure(SERVICES=[{"BACKEND": ANYMAIL}])
    sent = build("Hi", "Text", to=["ann@example.com", "bob@example.com"], bcc=["cat@example.com"])
    sent.merge_data = {"ann@example.com": {"name": "Ann"}, "bob@example.com": {"name": "Bob"}}
    sent.merge_metadata = {"ann@example.com": {"id": 1}}
    sent.merge_global_data = {"email": "ANN@example.com"}
    sent.esp_extra = {"stream": "news", "message": {"bcc_address": "dan@example.com"}, "list_id": 7}
    sent.send()
    params = dict(mail.outbox[0].anymail_test_params)
    assert "ann@example.com" in params.pop("extra_headers")["X-Original-Recipients"]
    assert params.pop("from").addr_spec == "shop@example.com"
    assert "@example.com" not in str(params).lower()
    assert (params["merge_data"], params["stream"]) == ({STAGING: {"name": "Ann"}}, "news")
    assert "list_id" not in params


@pytest.mark.parametrize("name", ["emailit", "frontmail"])
def test_the_http_services(configure, name):
    with Provider() as provider:
        backend = f"django_idemmail.transports.{name}.EmailBackend"
        configure(SERVICES=[provider.service(backend)])
        send(cc=["bob@example.com"], template_id="t", merge_global_data={"to": "ann@example.com"})
    body = provider.requests[0].json
    body.pop("headers", None)
    assert STAGING in json.dumps(body)
    assert not any(name in json.dumps(body) for name in ("ann@", "bob@"))


def test_another_backends_own_attributes_name_no_real_recipient(configure):
    configure(SERVICES=[{"BACKEND": LOCMEM}])
    send(
        personalizations=[{"to": [{"email": "ann@example.com"}]}],
        merge_headers={"ann@example.com": {"Cc": "boss@example.com", "X-Plan": "gold"}},
    )
    assert not hasattr(mail.outbox[0], "personalizations")
    assert mail.outbox[0].merge_headers == {STAGING: {"X-Plan": "gold"}}


def test_a_bounce_is_the_staging_addresss(configure):
    configure(SUPPRESS_ON=["bounced"])
    record_event("bounced", id=send().id, permanent=True)
    assert (Email.objects.get().delivery, Suppression.objects.get().address) == ("bounced", STAGING)
