import io
import pickle
import smtplib
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from anymail.exceptions import AnymailAPIError, AnymailCancelSend, AnymailRecipientsRefused
from anymail.message import AnymailMessage, AnymailRecipientStatus
from anymail.signals import post_send, pre_send
from django.core import mail
from django.core.mail.backends.base import BaseEmailBackend

from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown
from django_idemmail.models import Email, IdempotencyKey
from tests.backend.corpus import Signed, inline_image
from tests.support.mail import (
    DJANGO_SMTP,
    LOCMEM,
    connection,
    deliver,
    mail_settings,
    message,
    send,
    smtp_service,
)

pytestmark = pytest.mark.django_db
ANYMAIL = "anymail.backends.test.EmailBackend"


class OwnError(Exception):
    def __init__(self, *, status_code=None, response=None):
        self.status_code, self.response = status_code, response


class Scripted(BaseEmailBackend):
    def __init__(self, on_open=(), on_send=(), **kwargs):
        super().__init__(**kwargs)
        self.on_open, self.on_send = on_open, on_send

    def open(self):
        if self.on_open:
            raise self.on_open.pop()

    def send_messages(self, messages):
        if self.on_send:
            raise self.on_send.pop()
        mail.outbox.extend(messages)
        return len(messages)


@pytest.fixture
def use(override, configure):
    override(**mail_settings())
    return lambda backend, **options: configure(SERVICES=[{"BACKEND": backend, "OPTIONS": options}])


def test_locmem_gets_each_email_once_without_its_key(use):
    use(LOCMEM)
    for _ in range(2):
        send(headers={"Idempotency-Key": "k", "X-Order": "1"}, request=threading.Lock())
    (sent,) = mail.outbox
    assert (sent.subject, sent.to, sent.extra_headers) == (
        "Receipt",
        ["ann@example.com"],
        {"X-Order": "1"},
    )
    assert sent.message()["Message-ID"] == Email.objects.get().message_id


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_console_prints_what_a_subclass_built(use, configure, delivery):
    stream = io.StringIO()
    use("django.core.mail.backends.console.EmailBackend", stream=stream)
    configure(DELIVERY=delivery)
    Signed("Secret", "plain text", to=["ann@example.com"]).send()
    deliver()
    assert "txet nialp" in stream.getvalue()


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_anymail_gets_its_attributes(use, configure, delivery):
    use(ANYMAIL)
    configure(DELIVERY=delivery)
    attributes = {
        "template_id": "welcome",
        "merge_data": {"ann@example.com": {"name": "Ann"}},
        "metadata": {"user": 1},
        "tags": ["receipt"],
        "send_at": datetime(2030, 1, 1, tzinfo=UTC),
    }
    built = AnymailMessage(to=["ann@example.com"], **attributes)
    built.from_email = built.subject = None
    built.campaign = "spring"
    built.send()
    inline_image().send()
    deliver()
    templated, illustrated = (sent.anymail_test_params for sent in mail.outbox)
    assert {name: templated[name] for name in attributes} == attributes
    assert not {"from", "subject", "extra_headers"} & {k for k, v in templated.items() if v}
    assert mail.outbox[0].campaign == "spring"
    assert illustrated["attachments"][0].cid == "logo@example.com"


def test_anymails_status_and_refusals_come_back(use):
    use(ANYMAIL)
    statuses = {
        "ann@example.com": AnymailRecipientStatus("id-1", "sent"),
        "bob@example.com": AnymailRecipientStatus(None, "rejected"),
    }
    built = message(cc=["bob@example.com"], anymail_test_response={"recipient_status": statuses})
    built.send()
    assert built.anymail_status.status == {"sent", "rejected"}
    email = Email.objects.get()
    assert (email.provider_id, list(email.refused)) == ("id-1", ["bob@example.com"])

    del statuses["ann@example.com"]
    with pytest.raises(AnymailRecipientsRefused) as raised:
        message(anymail_test_response={"recipient_status": statuses}).send()
    assert isinstance(raised.value, DeliveryFailed)


def test_anymails_signals_neither_fail_a_sent_email_nor_lose_a_veto(use, configure):
    configure(SERVICES=[{"BACKEND": ANYMAIL}, {"BACKEND": LOCMEM}])

    def careless(**kwargs):
        raise RuntimeError

    def veto(message, **kwargs):
        if message.subject == "Vetoed":
            raise AnymailCancelSend

    post_send.connect(careless)
    pre_send.connect(veto)
    try:
        assert send().status == "sent"
        assert message("Vetoed").send() == 0
    finally:
        post_send.disconnect(careless)
        pre_send.disconnect(veto)
    assert len(mail.outbox) == 1
    assert Email.objects.get(subject="Vetoed").status == "failed"


def test_mail_that_could_not_be_rebuilt_for_its_service_goes_at_once(use, configure):
    use(ANYMAIL)
    configure(DELIVERY="worker")
    assert send(esp_extra={"client": object()}).status == "sent"
    Signed("Secret", "Body", to=["ann@example.com"]).send()
    assert isinstance(mail.outbox[1], Signed)


@pytest.mark.parametrize(
    ("error", "status"),
    [
        (ConnectionRefusedError(), "failed"),
        (smtplib.SMTPDataError(554, b"no"), "failed"),
        (DeliveryFailed("no"), "failed"),
        (OwnError(status_code=422), "failed"),
        (OwnError(response={"Error": {"Code": "Throttling"}}), "failed"),
        (OwnError(status_code=502), "unknown"),
        (TimeoutError(), "unknown"),
        (ConnectionResetError(), "unknown"),
        (OwnError(), "unknown"),
    ],
    ids=repr,
)
def test_an_error_is_classified_by_what_it_proves(use, configure, error, status):
    use(f"{__name__}.Scripted", on_send=[error])
    configure(RETRY=False)
    with pytest.raises(type(error)) as raised:
        message(key="k").send()
    assert isinstance(raised.value, DeliveryFailed if status == "failed" else DeliveryUnknown)
    email = Email.objects.get()
    assert email.status == status
    assert email.events.get().detail.startswith((type(error).__name__, "554 no"))
    assert not IdempotencyKey.objects.filter(expires_at=None).exists()
    assert send(key="k").replayed == (status == "unknown")


def test_an_error_that_the_caller_is_handling_proves_nothing(use):
    use(f"{__name__}.Scripted", on_send=[TimeoutError()])
    try:
        raise ConnectionRefusedError
    except ConnectionRefusedError:
        with pytest.raises(DeliveryUnknown):
            message().send()


def test_after_open_raises_a_retry_sends(use, configure):
    use(f"{__name__}.Scripted", on_open=[OwnError()])
    configure(RETRY=False)
    with pytest.raises(DeliveryFailed):
        message(key="k").send()
    assert not send(key="k").replayed


def test_djangos_smtp_backend_serves_a_batch_on_one_connection(smtp, configure):
    configure(SERVICES=[smtp_service(smtp, backend=DJANGO_SMTP, fail_silently=True)])
    assert connection().send_messages([message(str(n)) for n in range(5)]) == 5
    assert smtp.connections == 1
    smtp.lose_reply()
    with pytest.raises(DeliveryUnknown):
        message().send()


@pytest.mark.parametrize(("listening", "error"), [(False, DeliveryFailed), (True, DeliveryUnknown)])
def test_an_anymail_service_over_http(use, listening, error):
    class HangUp(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))

    with HTTPServer(("127.0.0.1", 0), HangUp) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        use("anymail.backends.postmark.EmailBackend", server_token="token", api_url=url)
        if listening:
            threading.Thread(target=server.handle_request, daemon=True).start()
        else:
            server.server_close()
        with pytest.raises(error) as raised:
            message().send()
    twin = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(twin, error)
    assert isinstance(twin, AnymailAPIError)
