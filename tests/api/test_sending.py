"""What reaches the recipient of POST /v2/emails, and when."""

import base64
import json
import random
from email.utils import parsedate_to_datetime

import pytest
from django.core.signals import request_finished
from django.db import close_old_connections
from django.test import RequestFactory
from django.urls import resolve

from django_idemmail import clock
from django_idemmail.models import Domain, Email, Scope, Status
from tests.api.support import LATER, RECEIPT, Api, created, refusal
from tests.support.mail import DJANGO_SMTP, deliver


def attachment(content, filename="a.bin", **fields):
    return {"filename": filename, "content": base64.b64encode(content).decode(), **fields}


def files(received):
    return {part.get_filename(): part for part in received.message.walk() if part.get_filename()}


def test_every_field_arrives(api, smtp):
    answer = created(
        api.send(
            **{"from": "Škoda Shop <shop@example.com>"},
            to=["Ann <ann@example.com>", "bob@example.com"],
            cc='"Lee, Cy" <cy@example.com>, di@example.com',
            bcc=["eve@example.com"],
            reply_to="help@example.com",
            subject="Účtenka 🎉",
            html="<p>Díky</p>",
            headers={"X-Order": "1042", "Message-ID": "<mine@example.com>"},
            meta={"order": 1042},
            tracking={"loads": False, "clicks": False},
        )
    )
    (received,) = smtp.received
    message = received.message
    everyone = [f"{name}@example.com" for name in ("ann", "bob", "cy", "di", "eve")]
    assert (received.sender, received.recipients) == ("shop@example.com", everyone)
    assert message["From"].addresses[0].display_name == "Škoda Shop"
    assert [one.display_name for one in message["Cc"].addresses] == ["Lee, Cy", ""]
    assert b"eve@" not in received.data
    assert (message["Subject"], message["Reply-To"]) == ("Účtenka 🎉", "help@example.com")
    assert message["X-Order"] == "1042"
    assert message.get_body(["html"]).get_content().strip() == "<p>Díky</p>"
    assert message.get_body(["plain"]).get_content().strip() == "Thank you."
    assert message["Message-ID"] == answer["message_id"] == f"<{answer['token']}@example.com>"
    assert (answer["status"], answer["to"]) == ("accepted", everyone[:2])
    assert answer["ids"] == dict.fromkeys(everyone, answer["id"])
    assert api.get(f"/v2/emails/{answer['id']}").json()["meta"] == {"order": "1042"}


@pytest.mark.parametrize("backend", ["django_idemmail.transports.smtp.EmailBackend", DJANGO_SMTP])
def test_the_case_of_a_domain_makes_no_second_recipient(api, smtp, configure, backend):
    configure(SERVICES=[{"BACKEND": backend, "OPTIONS": {"host": smtp.host, "port": smtp.port}}])
    api.limit(credits=5)
    created(api.send(to=["a@example.com", "a@EXAMPLE.com"], cc="A <a@Example.com>"))
    assert ([one.recipients for one in smtp.received], api.credits) == ([["a@example.com"]], 4)


def test_html_alone_is_the_body(api, smtp):
    api.send(text=None, html="<p>Hi</p>", reply_to="shop@example.com")
    assert smtp.received[0].message.get_content_type() == "text/html"
    assert "Reply-To" not in smtp.received[0].message


def test_attachments_arrive_byte_for_byte(api, smtp):
    given = {
        "účet.pdf": (bytes(range(256)), {}),
        "old.csv": ("a;č\n1;2\r".encode("cp1250"), {"content_type": "text/csv"}),
        "meet.ics": (b"BEGIN:VCALENDAR\r\n", {"content_type": "text/calendar; method=REQUEST"}),
        "logo.png": (b"\x89PNG", {"content_type": "image/png", "content_id": "logo"}),
        "empty.bin": (b"", {}),
    }
    attachments = [attachment(content, name, **more) for name, (content, more) in given.items()]
    created(api.send(html='<img src="cid:logo">', attachments=attachments))
    parts = files(smtp.received[0])
    assert {name: part.get_payload(decode=True) for name, part in parts.items()} == {
        name: content for name, (content, _) in given.items()
    }
    assert parts["účet.pdf"].get_content_type() == "application/pdf"
    assert parts["meet.ics"].get_param("method") == "REQUEST"
    logo = parts["logo.png"]
    assert (logo["Content-ID"], logo.get_content_disposition()) == ("<logo>", "inline")


@pytest.mark.parametrize("more", [{}, {"content_id": "old"}])
@pytest.mark.parametrize("kind", ["message/rfc822; name=old.eml", "Message/RFC822", ""])
def test_an_attached_email_is_never_in_base64(api, smtp, kind, more):
    source = "Subject: Old\n\nPříliš\n".encode()
    path = api.sent(attachments=[attachment(source, "old.eml", content_type=kind, **more)])
    assert b"base64" not in smtp.received[0].data
    assert source.replace(b"\n", b"\r\n") in smtp.received[0].data
    (shown,) = api.get(path).json()["attachments"]
    assert (shown["filename"], shown["content_id"]) == ("old.eml", more.get("content_id"))
    assert base64.b64decode(shown["content"]) == source


@pytest.mark.parametrize("make", [random.Random(1).randbytes, bytes], ids=["random", "zeros"])
def test_ten_megabytes_work_with_default_settings(api, smtp, make):
    content = make(10 * 2**20)
    created(api.send(attachments=[attachment(content)]))
    assert files(smtp.received[0])["a.bin"].get_payload(decode=True) == content


def test_a_message_may_exceed_the_databases_packet(api, smtp):
    content = base64.b64encode(bytes(20 * 2**20)).decode()
    created(api.send(attachments=[{"filename": "a.bin", "content": content}]))
    assert len(smtp.received[0].data) > len(content)


def test_a_template_fills_what_the_request_leaves_out(api, smtp):
    variables = {"email": "bob@example.com", "parcel": 7}
    created(api.post("/v2/emails", {"template": "parcel", "variables": variables}))
    created(api.send(template="parcel", variables={"n": 8}, subject="Mine {{n}}"))
    assert smtp.subjects == ["Parcel 7", "Mine 8"]
    assert [one.recipients for one in smtp.received] == [["bob@example.com"], ["ann@example.com"]]


def test_braces_are_left_alone_without_variables(api, smtp):
    api.send(subject="Write {{name}}")
    api.send(subject="Dear {{name}}", variables={"name": "Ann"})
    assert smtp.subjects == ["Write {{name}}", "Dear Ann"]


@pytest.mark.parametrize("use_tz", [True, False])
def test_a_scheduled_email_waits_for_its_time(api, smtp, travel, override, use_tz):
    override(USE_TZ=use_tz, TIME_ZONE="Europe/Prague")
    answer = created(api.send(scheduled_at="2099-01-31T10:00:00+01:00"))
    assert (answer["status"], answer["scheduled_at"]) == (
        "scheduled",
        "2099-01-31T09:00:00.000000Z",
    )
    wait = -clock.since(Email.objects.get().scheduled_at)
    travel(wait - 60)
    deliver()
    assert not smtp.received
    travel(61)
    deliver()
    assert parsedate_to_datetime(smtp.received[0].message["Date"]).year == 2099


def test_a_past_time_sends_now(api, smtp):
    assert created(api.send(scheduled_at=LATER.replace("2099", "2001")))["status"] == "accepted"
    assert smtp.received


def test_delivery_starts_only_after_the_answer(api, smtp):
    request = RequestFactory().post(
        "/v2/emails", json.dumps(RECEIPT), "application/json", headers=api.headers
    )
    response = resolve("/v2/emails").func(request)
    assert (response.status_code, smtp.connections) == (201, 0)
    request_finished.disconnect(close_old_connections)  # As the test client does.
    try:
        response.close()
    finally:
        request_finished.connect(close_old_connections)
    assert Email.objects.get().status == Status.SENT


def test_a_worker_delivers_when_the_setting_says_so(api, smtp, configure):
    configure(DELIVERY="worker")
    api.send()
    assert not smtp.received
    deliver()
    assert smtp.subjects == ["Receipt"]


def test_an_outage_holds_the_email_and_spares_the_client(api, smtp):
    smtp.stop()
    assert api.get(api.sent()).json()["status"] == "held"


def test_a_workspace_with_domains_sends_only_from_them(api):
    domain = Domain.objects.create(workspace=api.workspace, name="xn--bcher-kva.example")
    Domain.objects.create(workspace=api.workspace, name="example.org")
    assert refusal(api.send()) == (422, "Domain not verified")
    assert refusal(api.send_parcel()) == (403, "forbidden")
    tied = Api(api.workspace, scope=Scope.SENDING, sending_domain=domain)
    assert refusal(tied.send(**{"from": "shop@example.org"})) == (403, "Forbidden")
    created(tied.send(**{"from": "shop@Bücher.example"}))


def test_the_sites_block_list_and_rate_limit_apply(api, configure):
    configure(BLOCK_LIST=["example.com"], RATE_LIMIT="1/day")
    assert refusal(api.send()) == (422, "Recipient blocked")
    assert refusal(api.send_parcel()) == (403, "recipient_blocked")
    created(api.send(to="ann@example.org"))
    assert refusal(api.send(to="ann@example.org")) == (429, "Rate limit exceeded")
    assert Email.objects.count() == 1
