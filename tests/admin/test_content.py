import pytest
from django.core.mail import EmailMessage

from django_idemmail import clock
from django_idemmail.admin.content import Attachment, Preview
from django_idemmail.models import Email
from tests.admin.support import failed, page_of, stored, url, words
from tests.support.factories import EmailFactory
from tests.support.mail import message

pytestmark = pytest.mark.django_db
LINK = "https://example.com/reset/s3cret"


@pytest.fixture
def kept(smtp, configure):
    configure(KEEP_CONTENT=clock.HOUR)
    return stored(
        body=f"Příliš <b>{LINK}",
        alternatives=[(f"<p>Příliš {LINK}</p><script>alert(1)</script>", "text/html")],
        attachments=[
            ("../<i>faktura č.pdf", b"%PDF\xff\x00", "application/pdf"),
            ("page.html", "<script>alert(2)</script>", "text/html"),
            (None, message("Enclosed"), "message/rfc822"),
        ],
    )


def content_urls(email):
    pages = [url(f"email_{page}", email.pk) for page in ("preview", "download")]
    return [*pages, url("email_attachment", email.pk, 1)]


def test_a_delivered_reset_mail_shows_no_link_and_names_the_setting(admin_client, smtp):
    email = stored(body=LINK)
    text = words(admin_client.get(page_of(email)))
    assert LINK not in text
    assert 'IDEMMAIL["KEEP_CONTENT"]' in text
    assert {admin_client.get(target).status_code for target in content_urls(email)} == {404}


def test_content_needs_its_permission_on_every_url(staff, client, smtp):
    email = failed(smtp, body=LINK, attachments=[("s3cret.txt", LINK, "text/plain")])
    viewer, reader = staff("view_email", "resend_email"), staff("view_email", "view_email_content")
    only_content = staff("view_email_content")
    for target in (page_of(email), url("email_resend", email.pk), url("email_changelist")):
        assert "s3cret" not in viewer.get(target).text
    assert "Can view email content" in words(viewer.get(page_of(email)))
    assert LINK in words(reader.get(page_of(email)))
    for target in content_urls(email):
        answers = [one.get(target).status_code for one in (client, viewer, only_content, reader)]
        assert answers == [302, 403, 403, 200]


def test_expired_content_is_gone_before_the_purge(admin_client, kept, travel):
    travel(clock.HOUR + 1)
    assert LINK not in admin_client.get(page_of(kept)).text
    assert {admin_client.get(target).status_code for target in content_urls(kept)} == {404}


def test_the_page_shows_text_and_names_as_text(admin_client, kept):
    response = admin_client.get(page_of(kept))
    assert f"Příliš &lt;b&gt;{LINK}" in response.text
    assert ".._&lt;i&gt;faktura č.pdf" in response.text
    assert "alert(" not in response.text


def test_every_response_with_content_is_confined(admin_client, kept):
    for target in content_urls(kept):
        headers = admin_client.get(target).headers
        assert headers["Content-Security-Policy"].startswith("sandbox; default-src 'none'")
        assert "no-store" in headers["Cache-Control"]
    assert f"<p>Příliš {LINK}</p>" in admin_client.get(url("email_preview", kept.pk)).text


def test_attachments_download_unchanged_and_never_render(admin_client, kept):
    pdf, page, enclosed, missing = (
        admin_client.get(url("email_attachment", kept.pk, number)) for number in range(1, 5)
    )
    assert pdf.content == b"%PDF\xff\x00"
    assert page["Content-Type"] == "application/octet-stream"
    assert page["Content-Disposition"] == 'attachment; filename="page.html"'
    assert b"Subject: Enclosed" in enclosed.content
    assert missing.status_code == 404


def test_the_eml_is_what_the_server_got(admin_client, smtp, configure):
    configure(KEEP_CONTENT=60)
    email = stored(body="Thank you.\n", bcc=["audit@example.net"], key="order-1")
    assert admin_client.get(url("email_download", email.pk)).content == smtp.received[0].data


def test_a_message_that_builds_its_own_mime_is_shown_as_built(admin_client, smtp, configure):
    class Scrambled(EmailMessage):
        def message(self, **kwargs):
            return EmailMessage("Hi", self.body[::-1], to=self.to).message(**kwargs)

    configure(KEEP_CONTENT=60)
    Scrambled("Hi", "plain words", to=["ann@example.com"]).send()
    text = words(admin_client.get(page_of(Email.objects.get())))
    assert "sdrow nialp" in text
    assert "plain words" not in text


def test_carried_images_are_written_into_the_preview():
    parts = [Attachment("a", "image/png", b"png", "a@b"), Attachment("b", "text/html", b"", "c")]
    content = Preview(b"", "", '<img src="CID:a%40b"><img src="cid:c">', parts, {})
    assert content.html_with_images() == '<img src="data:image/png;base64,cG5n"><img src="cid:c">'


def test_damaged_or_unstored_content_is_explained(admin_client):
    damaged = EmailFactory(content=b"rubbish", size=7)
    assert "cannot be read" in words(admin_client.get(page_of(damaged)))
    assert admin_client.get(url("email_download", damaged.pk)).status_code == 404
    assert "never stored" in words(admin_client.get(page_of(EmailFactory())))
