"""Reading, moving, stopping, retrying and forwarding emails under /v2."""

import base64

import pytest

from django_idemmail import clock
from django_idemmail.models import Email, Scope
from tests.api.support import LATER, Api, created, refusal
from tests.support import mail

LOGO = {"filename": "logo.png", "content": "aGk=", "content_type": "image/png", "content_id": "l"}
NOTE = {"filename": "note.pdf", "content": "bm90ZQ=="}
BOB = {"to": "bob@example.com"}


def test_an_email_can_be_read_in_every_form(api, smtp):
    path = api.sent(html="<p>Hi</p>", headers={"X-A": "b"}, attachments=[LOGO, NOTE])
    whole, meta = api.get(path).json(), api.get(f"{path}/meta").json()
    assert (whole["to"], whole["status"], whole["headers"]) == (
        "ann@example.com",
        "delivered",
        {"X-A": "b"},
    )
    assert whole["body"] == api.get(f"{path}/body").json()
    assert whole["body"] == {"text": "Thank you.", "html": "<p>Hi</p>"}
    logo, note = api.get(f"{path}/attachments").json()["data"]
    assert logo == LOGO | {"size": 2, "content_disposition": "inline"}
    assert (note["content"], note["content_type"]) == (NOTE["content"], "application/pdf")
    assert "body" not in meta
    assert ["content" in one for one in meta["attachments"]] == [False, False]
    assert smtp.received[0].message["Message-ID"] in api.get(f"{path}/raw").json()["raw"]


def test_the_backends_mail_can_be_read_in_a_shared_workspace(api, configure):
    configure(WORKSPACE=api.workspace.name, KEEP_CONTENT=60)
    status = mail.send(
        alternatives=[("<p>Hi</p>", "text/html; charset=utf-8")],
        attachments=[("a.txt", "žluť", "text/plain")],
    )
    shown = api.get(f"/v2/emails/em_{status.id.hex}").json()
    assert shown["body"]["html"] == "<p>Hi</p>"
    (attachment,) = shown["attachments"]
    assert base64.b64decode(attachment["content"]).decode() == "žluť"


def test_content_is_gone_after_seven_days_even_before_the_purge(api, travel):
    path = api.sent()
    travel(7 * clock.DAY + 1)
    assert api.get(path).json()["body"] == {"text": None, "html": None}
    assert refusal(api.get(f"{path}/raw")) == (422, "Content not available")
    assert refusal(api.post(f"{path}/forward", BOB)) == (422, "Cannot forward email")


def test_rescheduling_moves_the_time_and_the_date_header(api, smtp, travel):
    path = api.sent(scheduled_at=LATER)
    moved = api.post(path, {"scheduled_at": "2098-05-01T00:00Z"}).json()
    assert (moved["status"], moved["scheduled_at"][:10]) == ("scheduled", "2098-05-01")
    assert api.post(path, {"scheduled_at": "soon"}).status_code == 400
    travel(1 - clock.since(Email.objects.get().due_at))
    mail.deliver()
    assert "May 2098" in smtp.received[0].message["Date"]
    assert refusal(api.post(path, {"scheduled_at": LATER})) == (422, "Cannot update email")


def test_a_canceled_email_never_goes_out_and_keeps_its_key(api, smtp):
    path = api.sent("k", scheduled_at=LATER)
    assert api.post(f"{path}/cancel").json()["status"] == "canceled"
    assert refusal(api.post(f"{path}/cancel")) == (422, "Cannot cancel email")
    assert api.send("k").status_code == 200
    mail.deliver()
    assert not smtp.received


@pytest.mark.parametrize(("stage", "reply"), [("RCPT", "550 No"), ("CONNECT", "421 Down")])
def test_two_retries_send_once(api, smtp, stage, reply):
    smtp.fail(stage, reply, times=99)
    path = api.sent("k")
    smtp.recover()
    retried = api.post(f"{path}/retry").json()
    assert (retried["status"], retried["id"]) == ("attempted", retried["original_id"])
    assert refusal(api.post(f"{path}/retry")) == (422, "Cannot retry email")
    assert smtp.subjects == ["Receipt"]


def test_an_email_that_may_have_arrived_is_not_retried(api, smtp):
    smtp.lose_reply()
    path = api.sent()
    assert api.get(path).json()["status"] == "unknown"
    assert refusal(api.post(f"{path}/retry")) == (422, "Cannot retry email")


def test_a_plain_forward_is_a_copy_for_the_new_recipient_alone(api, smtp):
    path = api.sent(bcc="eve@example.com", attachments=[LOGO])
    first, second = (api.post(f"{path}/forward", BOB, "f") for _ in range(2))
    assert path.endswith(created(first)["original_id"])
    assert (second.status_code, second.content) == (200, first.content)
    original, copy = smtp.received
    assert (copy.recipients, copy.message["Subject"]) == (["bob@example.com"], "Receipt")
    assert copy.message["Message-ID"] != original.message["Message-ID"]
    assert [part.get_content() for part in copy.message.iter_attachments()] == [b"hi"]


def test_a_forward_can_quote_the_headers_but_never_bcc(api, smtp):
    path = api.sent(html="<p>Hi</p>", bcc="eve@example.com")
    created(api.post(f"{path}/forward", BOB | {"include_headers": True, "comment": "<see>"}))
    message = smtp.received[1].message
    text, html = (message.get_body([kind]).get_content() for kind in ("plain", "html"))
    assert message["Subject"] == "Fwd: Receipt"
    assert text.startswith("<see>")
    assert html.startswith("<p>&lt;see&gt;</p>")
    assert "To: ann@example.com" in text
    assert "eve@" not in text + html


def test_a_forward_drops_none_of_two_comments(api):
    response = api.post(f"{api.sent()}/forward", BOB | {"comment": "One", "text": "Two"})
    assert response.json()["message"].startswith("text: This is another name for comment.")


def test_a_sending_key_manages_only_what_it_sent(api):
    sender = Api(api.workspace, scope=Scope.SENDING)
    own, other = sender.sent(scheduled_at=LATER), api.sent(scheduled_at=LATER)
    for action, body in (("forward", BOB), ("cancel", b"")):
        assert sender.post(f"{other}/{action}", body).status_code == 404
        assert sender.post(f"{own}/{action}", body).status_code in (200, 201)
