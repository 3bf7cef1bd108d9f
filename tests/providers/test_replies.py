"""What each reply proves, and what an error keeps and hides."""

import logging
import pickle
import traceback

import pytest
import requests
from django.views.debug import ExceptionReporter

from django_idemmail.exceptions import DeliveryError, DeliveryFailed, DeliveryUnknown, ProviderError
from django_idemmail.models import Email, Event, Outage
from tests.providers.server import API_KEY, FRONTMAIL, drop, endless, page, reply
from tests.support.mail import deliver, mail_settings, message, send

OK = b"HTTP/1.1 200 OK\r\n"
ECHO = reply(401, {"error": {"code": API_KEY, "message": f"Unknown key {API_KEY}"}})


def emailit_error(status, code, **more):
    return reply(status, {"error": code, **more})


def frontmail_error(status, code):
    return reply(status, {"error": {"code": code, "message": "Because."}})


def verdict(backend):
    return backend.transmit(backend._envelope(message())).verdict


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (reply(200, {"id": "em_1", "message_id": "msg_1"}), "accepted"),
        (reply(202, {"id": "em_1", "message_id": "msg_1", "status": "held"}), "accepted"),
        (reply(200), "ambiguous"),
        (reply(200, {}), "ambiguous"),
        (reply(200, ["id"]), "ambiguous"),
        (reply(200, b"\xff\xfe{"), "ambiguous"),
        (reply(200, b"[" * 100_000), "ambiguous"),
        (page(200), "ambiguous"),
        (page(302), "ambiguous"),
        (page(500), "ambiguous"),
        (page(503), "ambiguous"),
        (drop, "ambiguous"),
        (page(301), "denied"),
        (page(401), "denied"),
        (page(402), "denied"),
        (page(404), "denied"),
        (page(429), "busy"),
        (page(413), "rejected"),
        (reply(400, ["wrong"]), "rejected"),
    ],
)
def test_verdicts_of_any_service(provider, make_backend, answer, expected):
    provider.answer(answer)
    assert verdict(make_backend()) == expected


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (403, "Forbidden", "rejected"),
        (404, "Template not found", "rejected"),
        (404, "Not Found", "denied"),
        (409, "Idempotency key in progress", "ambiguous"),
        (422, "Domain not verified", "rejected"),
        (500, "Internal Server Error", "ambiguous"),
        (503, "Idempotency unavailable", "unreachable"),
    ],
)
def test_emailit_verdicts(provider, make_emailit, status, code, expected):
    provider.answer(emailit_error(status, code))
    assert verdict(make_emailit()) == expected


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (403, "organization_suspended", "denied"),
        (403, "recipient_blocked", "rejected"),
        (404, "template_not_found", "rejected"),
        (409, "idempotency_conflict", "rejected"),
        (502, "provider_error", "ambiguous"),
        (503, "service_unavailable", "ambiguous"),
    ],
)
def test_frontmail_verdicts(provider, make_frontmail, status, code, expected):
    provider.answer(frontmail_error(status, code))
    assert verdict(make_frontmail()) == expected


def test_errors_keep_status_code_and_message(provider, make_emailit, make_frontmail):
    provider.answer(
        emailit_error(400, "Validation failed", message="No.", validation_errors=["Bad sender"]),
        frontmail_error(451, "recipient_suppressed"),
    )
    found = []
    for backend in (make_emailit(), make_frontmail()):
        with pytest.raises(DeliveryFailed) as caught:
            backend.send_messages([message()])
        error = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(error, ProviderError)
        found.append((error.status_code, error.code, error.message))
    assert found == [
        (400, "Validation failed", 'No. ["Bad sender"]'),
        (451, "recipient_suppressed", "Because."),
    ]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (page(502), "HTTP 502.*37 bytes of text/html"),
        (reply(200), "HTTP 200.*an empty body"),
        (endless(OK + b"\r\n", b"x" * 65536), "is over 1048576 bytes"),
    ],
)
def test_a_bad_reply_is_named(provider, make_backend, answer, cause):
    provider.answer(answer)
    with pytest.raises(DeliveryUnknown, match=cause):
        make_backend(retry=False).send_messages([message()])


@pytest.mark.parametrize(
    "answer",
    [
        endless(OK + b"X-Slow: ", b"x", pause=0.01),
        endless(OK + b"\r\n", b" ", pause=0.01),
        endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n", pause=0.01),
    ],
    ids=["headers", "body", "interim replies"],
)
def test_a_dripping_reply_is_cut_at_the_deadline(provider, make_emailit, answer):
    provider.answer(answer)
    with pytest.raises(DeliveryUnknown, match=r"within 0\.4 seconds") as caught:
        make_emailit(retry=False, timeout=0.4).send_messages([message()])
    assert isinstance(caught.value, requests.Timeout)
    assert provider.hung_up.wait(10)


@pytest.mark.parametrize("answer", [ECHO, drop, endless(API_KEY.encode(), b"\r\n")])
def test_the_api_key_is_in_no_error_or_log(provider, make_backend, caplog, answer):
    caplog.set_level(logging.DEBUG)
    provider.otherwise = answer
    with pytest.raises(DeliveryError) as caught:
        make_backend().send_messages([message()])
    error = caught.value
    with_locals = traceback.TracebackException.from_exception(error, capture_locals=True)
    frames = ExceptionReporter(None, caught.type, error, caught.tb.tb_next).get_traceback_frames()
    shown = [repr(vars(error)), caplog.text, *with_locals.__cause__.format(), repr(frames)]
    assert API_KEY not in "".join(shown)
    assert API_KEY.encode() not in pickle.dumps((error, error.__cause__))


def test_the_api_key_is_not_in_history(provider, db, override, configure, caplog):
    override(**mail_settings())
    configure(DELIVERY="worker", SERVICES=[provider.service()])
    provider.answer(ECHO)
    send()
    deliver()
    stored = repr([list(model.objects.values()) for model in (Email, Event, Outage)])
    assert "HTTP 401 [API key]: Unknown key [API key]" in stored
    assert API_KEY not in stored + caplog.text


@pytest.mark.parametrize(
    ("service", "provider_id"),
    [({}, "em_2"), ({"backend": FRONTMAIL, "template_id": "t"}, "msg_2")],
)
def test_as_a_service_the_key_is_the_emails_id(
    provider, db, override, configure, service, provider_id
):
    override(**mail_settings())
    configure(SERVICES=[provider.service(**service)])
    provider.answer(drop)
    email = Email.objects.get(pk=send(key="order-7").id)
    assert provider.keys == [f"idemmail-{email.pk.hex}"] * 2
    assert (email.status, email.provider_id, email.doubted_at) == ("sent", provider_id, None)
