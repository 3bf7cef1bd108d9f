import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test import Client

from django_idemmail import clock
from django_idemmail.admin import actions, outcomes
from django_idemmail.models import Email, IdempotencyKey
from tests.admin.support import (
    act,
    confirmation,
    failed,
    held,
    page_of,
    said,
    stored,
    unknown,
    url,
    words,
)
from tests.support.factories import EmailFactory
from tests.support.mail import deliver, send

pytestmark = pytest.mark.django_db
PERMISSIONS = {
    "resend": ("resend_email", "failed"),
    "mark_sent": ("mark_email_sent", "unknown"),
    "mark_not_sent": ("mark_email_sent", "unknown"),
    "cancel": ("cancel_email", "queued"),
    "release": ("release_email", "held"),
}


def select(client, action, emails, query="", **data):
    chosen = [email.pk for email in emails]
    data |= {"action": action, "index": 0, "_selected_action": chosen}
    return client.post(url("email_changelist") + query, data)


@pytest.mark.parametrize("name", PERMISSIONS)
def test_each_action_needs_its_own_permission_and_acts_once(staff, smtp, configure, name):
    configure(DELIVERY="worker")
    permission, status = PERMISSIONS[name]
    email = EmailFactory(status=status, content=b"kept")
    target = url(f"email_{name}", email.pk)
    allowed = staff("view_email", permission)
    denied = staff("view_email", *(one for one, _ in PERMISSIONS.values() if one != permission))

    assert target in allowed.get(page_of(email)).text
    assert target not in denied.get(page_of(email)).text
    form = confirmation(allowed.get(target))
    assert denied.get(target).status_code == denied.post(*form).status_code == 403
    assert denied.post(url(f"email_{name}"), form[1]).status_code == 403
    assert select(denied, name, [email]).status_code == 302
    assert Email.objects.get().status == status

    allowed.post(*form)
    assert "nothing more was done" in words(allowed.post(*form, follow=True))
    assert Email.objects.get().status != status
    assert [entry.object_id for entry in LogEntry.objects.all()] == [str(email.pk)]
    assert email.events.get().detail == "staff0"


@pytest.mark.parametrize("atomic", [False, True], ids=["autocommit", "ATOMIC_REQUESTS"])
def test_a_double_click_resends_once(admin_client, smtp, transactional_db, monkeypatch, atomic):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", atomic)
    email = unknown(smtp, key="order-1")
    form = confirmation(admin_client.get(url("email_resend", email.pk)))
    smtp.lose_reply()  # It is unknown again by the time of the second click.
    admin_client.post(*form)
    admin_client.post(*form)
    assert len(smtp.received) == 2
    assert "admin resent it." in words(admin_client.get(page_of(email)))
    assert "Queued to be sent again." in words(admin_client.get(url("email_history", email.pk)))


def test_a_refused_resend_says_why_and_is_not_logged(admin_client, smtp):
    email = failed(smtp, key="order-1")
    retry = stored(key="order-1")
    response = act(admin_client, "email_resend", email.pk)
    assert "resending could duplicate it" in words(response)
    assert page_of(retry) in response.text
    assert not LogEntry.objects.exists()


def test_held_mail_that_is_released_together_is_all_sent(admin_client, smtp, transactional_db):
    emails = [held(smtp, key=f"order-{number}") for number in range(6)]
    smtp.recover()
    response = admin_client.post(
        *confirmation(select(admin_client, "release", emails)), follow=True
    )
    assert said(response) == [("success", "6 of 6: Sent through “smtp”.")]
    assert len(smtp.received) == 6


@pytest.mark.parametrize(
    ("reply", "level", "text"),
    [
        (None, "success", "Sent through “smtp”."),
        ("550 no such user", "error", "Not sent."),
        ("451 try later", "warning", "Not sent yet: queued"),
    ],
)
def test_a_resend_says_what_became_of_it(admin_client, smtp, reply, level, text):
    email = failed(smtp)
    if reply:
        smtp.fail("DOT", reply, times=float("inf"))
    ((shown_level, shown),) = said(act(admin_client, "email_resend", email.pk))
    assert shown_level == level
    assert shown.startswith(text)
    assert (reply or "") in shown
    assert "spam" not in shown


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_a_release_during_an_outage_says_so_and_leaves_the_warning(
    admin_client, smtp, configure, travel, transactional_db, delivery
):
    email = held(smtp)
    travel(clock.HOUR)
    configure(DELIVERY=delivery)
    ((level, text),) = said(act(admin_client, "email_release", email.pk))
    assert level == "warning"
    assert ("“smtp” is down" if delivery == "inline" else "Not sent yet") in text
    assert "1 email is overdue" in words(admin_client.get(url("email_changelist")))
    deliver()
    assert "1 email is overdue" in words(admin_client.get(url("email_changelist")))


def test_a_cancel_that_comes_too_late_says_that_the_mail_went(admin_client, smtp, configure):
    configure(DELIVERY="worker")
    form = confirmation(admin_client.get(url("email_cancel", stored().pk)))
    deliver()
    ((level, text),) = said(admin_client.post(*form, follow=True))
    assert (level, text.endswith("Sent through “smtp”.")) == ("warning", True)


def test_a_canceled_scheduled_email_keeps_its_time(admin_client, smtp, configure, travel):
    configure(DELIVERY="worker")
    email, when = stored(key="order-1"), clock.after(3 * clock.DAY)
    Email.objects.update(status="scheduled", scheduled_at=when, due_at=when, queued_at=when)
    configure(DELIVERY="inline")
    act(admin_client, "email_cancel", email.pk)
    assert "scheduled for" in said(act(admin_client, "email_resend", email.pk))[0][1]
    deliver()
    assert smtp.received == []
    travel(3 * clock.DAY + 1)
    deliver()
    assert len(smtp.received) == 1


def test_an_unknown_email_without_content_is_closed_as_not_sent(admin_client, smtp):
    email = unknown(smtp, key="order-1")
    Email.objects.update(content=None)
    text = words(act(admin_client, "email_mark_not_sent", email.pk))
    assert "Failed The service never confirmed it, and a person has closed it" in text
    assert "admin closed it as not sent." in text
    assert "may or may not" not in words(admin_client.get(url("email_changelist")))
    assert not send(key="order-1").replayed


def test_going_back_after_releasing_a_key(admin_client, smtp):
    email = stored(key="order-1")
    pages = [url(f"idempotencykey_{page}", email.key_digest) for page in ("release", "change")]
    form = confirmation(admin_client.get(pages[0]))
    assert "admin released its key." in words(admin_client.post(*form, follow=True))
    again = [admin_client.get(page, follow=True) for page in pages]
    for response in [*again, admin_client.post(*form, follow=True)]:
        ((_, text),) = said(response)
        assert text.startswith("Already released")
        assert response.redirect_chain == [(page_of(email), 302)]


def test_an_action_that_does_not_apply_says_what_it_needs(admin_client):
    response = admin_client.get(url("email_resend", EmailFactory().pk), follow=True)
    assert "Only failed, unknown or canceled mail" in words(response)


def test_a_selection_is_confirmed_and_returns_to_its_list(admin_client, smtp, transactional_db):
    emails = [failed(smtp, "One"), failed(smtp, "Two"), stored("Three")]
    page = select(admin_client, "resend", emails, "?when=7")
    assert "Some of the selection is left out" in words(page)
    assert smtp.subjects == ["Three"]
    response = admin_client.post(*confirmation(page), follow=True)
    assert response.redirect_chain == [(url("email_changelist") + "?when=7", 302)]
    assert "2 of 2: Sent through “smtp”." in words(response)
    assert sorted(smtp.subjects) == ["One", "Three", "Two"]


def test_a_large_selection_is_capped_and_what_takes_too_long_is_left_to_the_queue(
    admin_client, smtp, transactional_db, monkeypatch
):
    monkeypatch.setattr(actions, "MOST_AT_ONCE", 12)
    monkeypatch.setattr(outcomes, "SENDING_TIME", 0)
    monkeypatch.setattr(outcomes, "_AT_A_TIME", 5)
    emails = [failed(smtp, f"Receipt {number}") for number in range(13)]
    page = select(admin_client, "resend", emails[:1], select_across=1)
    assert "At most 12 are taken at a time" in words(page)
    assert sorted(said(admin_client.post(*confirmation(page), follow=True))) == [
        ("success", "5 of 12: Sent through “smtp”."),
        ("warning", "7 of 12: Not sent yet: queued for a worker or deliver_emails."),
    ]
    assert len(smtp.received) == 5
    deliver()
    assert len(smtp.received) == LogEntry.objects.count() == 12


@pytest.mark.parametrize("seen", ["", "nonsense", "\0@1"])
def test_a_post_without_confirmation_is_refused(admin_client, seen):
    email = EmailFactory(status="queued")
    assert admin_client.post(url("email_cancel", email.pk), {"seen": seen}).status_code == 400


def test_an_action_needs_the_csrf_token(admin_user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)
    form = confirmation(client.get(url("email_cancel", EmailFactory(status="queued").pk)))
    assert client.post(*form).status_code == 403


def test_releasing_a_key_acts_once_and_needs_its_permission(staff, smtp):
    email = stored(key="order-1")
    target = url("idempotencykey_release", email.key_digest)
    viewer = staff("view_email", "view_idempotencykey")
    client = staff("view_email", "view_idempotencykey", "release_idempotencykey")
    assert target not in viewer.get(page_of(email)).text
    assert target in client.get(page_of(email)).text
    assert target in client.get(url("idempotencykey_change", email.key_digest)).text

    form = confirmation(client.get(target))
    assert viewer.post(*form).status_code == 403
    assert "It has expired or been released." in words(client.post(*form, follow=True))
    assert not send(key="order-1").replayed
    client.post(*form)
    assert IdempotencyKey.objects.count() == 1
    assert LogEntry.objects.get().object_repr == "order-1"


def test_history_cannot_be_edited(admin_client):
    email = EmailFactory()
    for target in (page_of(email), url("email_delete", email.pk), url("email_add")):
        assert admin_client.post(target, {"post": "yes"}).status_code == 403
