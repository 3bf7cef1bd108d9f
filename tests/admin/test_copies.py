import pytest
from django.db import connection

from django_idemmail.models import Email
from tests.admin.support import Form, failed, page_of, said, stored, url, words
from tests.support.mail import LOCMEM, send

pytestmark = pytest.mark.django_db
FILE = ("terms.pdf", b"%PDF" * 50_000, "application/pdf")


@pytest.fixture
def email(smtp, configure):
    configure(KEEP_CONTENT=3600)
    headers = {"Message-ID": "<1@example.com>", "X-Order": "7"}
    return stored(cc=["cy@example.com"], key="order-1", attachments=[FILE], headers=headers)


@pytest.mark.parametrize("atomic", [False, True], ids=["autocommit", "ATOMIC_REQUESTS"])
def test_a_copy_goes_once_to_a_corrected_address(
    transactional_db, admin_client, smtp, email, monkeypatch, atomic
):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic)
    target = url("email_copy", email.pk)
    assert target in admin_client.get(page_of(email)).text
    form = Form(admin_client, target)
    assert form.values["to"] == ["ann@example.com"]
    for _ in range(2):
        response = form.save(to=" Ann <anne@example.com>; ")
        assert said(response) == [("success", "Sent through “smtp”.")]
    _, copy = smtp.received
    assert copy.recipients == ["anne@example.com"]
    assert (copy.message["To"], copy.message["Cc"]) == ("Ann <anne@example.com>", None)
    assert (copy.message["X-Order"], copy.message["Subject"]) == ("7", "Receipt")
    assert copy.message["Message-ID"] not in (None, email.message_id)
    assert next(copy.message.iter_attachments()).get_content() == FILE[1]
    assert "admin made it as a copy" in words(response)
    assert page_of(email) in response.text
    assert words(admin_client.get(page_of(email))).count("admin queued a copy of it.") == 1
    assert send(cc=["cy@example.com"], key="order-1").id == email.pk


def test_a_copy_that_fails_says_so(admin_client, smtp):
    form = Form(admin_client, url("email_copy", failed(smtp).pk))
    smtp.fail("RCPT", "550 no such user")
    ((level, text),) = said(form.save(to="bob@example.com"))
    assert (level, "no such user" in text) == ("error", True)


def test_only_who_may_read_it_may_send_it_elsewhere(staff, smtp, email):
    target = url("email_copy", email.pk)
    assert staff("view_email", "view_email_content").post(target).status_code == 403
    form = Form(staff("view_email", "resend_email"), target)
    assert "takes the permission" in words(form.save(to="ann@example.com, me@example.com"))
    form.save(to="CY@example.com")
    assert [one.recipients for one in smtp.received[1:]] == [["CY@example.com"]]


def test_bad_and_blocked_addresses_are_field_errors(admin_client, email, configure):
    configure(BLOCK_LIST=["example.org"])
    form = Form(admin_client, url("email_copy", email.pk))
    for typed, error in [
        ("ann", "not a valid address"),
        ("a@example.com\nBcc: b@example.com", "line break"),
        (",", "1 to 50 addresses"),
        ("ann@example.org", "BLOCK_LIST"),
    ]:
        assert error in words(form.save(to=typed))
    assert Email.objects.count() == 1


def test_erased_content_is_not_copied(admin_client, smtp):
    email = stored()
    assert url("email_copy", email.pk) not in admin_client.get(page_of(email)).text
    response = admin_client.post(url("email_copy", email.pk), {"to": "a@example.com"}, follow=True)
    assert "whose content is kept" in words(response)


def test_a_recipients_merge_data_follows_the_correction(admin_client, smtp, configure, mailoutbox):
    configure(KEEP_CONTENT=3600, SERVICES=[{"BACKEND": LOCMEM}])
    email = stored(merge_data={"ann@example.com": {"name": "Ann"}})
    Form(admin_client, url("email_copy", email.pk)).save(to="anne@example.com")
    assert mailoutbox[-1].merge_data == {"anne@example.com": {"name": "Ann"}}
