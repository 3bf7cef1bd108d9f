import asyncio
import threading

import pytest
from anymail.message import AnymailMessage, attach_inline_image
from django.contrib.auth.forms import PasswordResetForm
from django.core import mail
from django.test import RequestFactory
from django.utils import translation
from django.utils.translation import gettext_lazy

from django_idemmail.models import Email
from tests.backend.corpus import PNG, Signed
from tests.support.mail import message, send

pytestmark = pytest.mark.django_db


def test_an_exact_repeat_is_held_back_for_the_content_window(smtp, travel):
    send()
    travel(55)
    assert send().replayed
    travel(6)
    assert not send().replayed
    assert len(smtp.received) == 2


def test_a_window_of_zero_turns_the_rule_off(smtp, configure):
    configure(CONTENT_WINDOW=0)
    assert [send().key, send().key] == [None, None]
    assert len(smtp.received) == 2


@pytest.mark.parametrize(
    "change",
    [
        {"body": "Your code is 2"},
        {"subject": "Other"},
        {"from_email": "other@example.com"},
        {"to": ["Ann@example.com"]},
        {"to": ["Ann <ann@example.com>"]},
        {"to": [], "cc": ["ann@example.com"]},
        {"bcc": ["z@example.com"]},
        {"reply_to": ["help@example.com"]},
        {"headers": {"X-Ticket": "1"}},
        {"alternatives": [("<p>Thank you.</p>", "text/html")]},
        {"attachments": [("a.bin", b"\0", "application/octet-stream")]},
        {"content_subtype": "html"},
        {"template_id": "welcome"},
        {"metadata": {"user": 2}},
        {"merge_data": {"ann@example.com": {"code": 2}}},
    ],
    ids=str,
)
def test_any_difference_goes_out(smtp, change):
    send()
    assert not send(**change).replayed
    assert send(**change).replayed
    assert len(smtp.received) == 2


def test_two_sign_ups_or_resets_for_one_address_both_go_out(smtp, django_user_model, override):
    override(ROOT_URLCONF="django.contrib.auth.urls")
    for name in ("ann", "anne"):
        django_user_model.objects.create_user(name, "a@example.com", "password")
    form = PasswordResetForm({"email": "a@example.com"})
    assert form.is_valid()
    form.save(domain_override="example.com")
    assert len(smtp.received) == 2


def test_transport_headers_order_and_domain_case_do_not_change_the_key(smtp):
    one = {"Date": "Fri, 01 Jan 2027 00:00:00 +0000", "Message-ID": "<1@example.com>"}
    other = {"date": "Sat, 02 Jan 2027 00:00:00 +0000", "Message-Id": "<2@example.com>"}
    send(to=["a@example.com", "b@example.com"], headers=one)
    assert send(to=["b@EXAMPLE.com", "a@example.com"], headers=other).replayed


def test_generated_content_ids_do_not_change_the_key_but_the_image_does(smtp):
    def with_logo(image):
        built = message()
        cid = attach_inline_image(built, image, "logo.png", "png")
        built.attach_alternative(f'<img src="cid:{cid}">', "text/html")
        built.send()
        return built.idemmail_status.replayed

    assert [with_logo(PNG), with_logo(PNG), with_logo(PNG + b"1")] == [False, True, False]


def test_a_lazy_subject_is_hashed_and_stored_in_the_active_language(smtp):
    subject = gettext_lazy("Password reset")
    with translation.override("cs"):
        czech = str(subject)
        first = send(subject)
    assert czech != "Password reset"
    assert Email.objects.get(pk=first.id).subject == czech
    assert send(czech).replayed
    assert not send(subject).replayed


def test_a_message_that_builds_its_own_mime_gets_no_guessed_key(smtp):
    for _ in range(2):
        Signed("Hello", "Body", to=["ann@example.com"]).send()
    assert len(smtp.received) == 2


def test_an_anymail_message_with_nothing_set_is_guessed(smtp):
    for _ in range(2):
        AnymailMessage("Hello", "Body", to=["ann@example.com"]).send()
    assert len(smtp.received) == 1


def test_an_anymail_attribute_that_cannot_be_compared_rules_out_a_guess(smtp):
    for _ in range(2):
        send(merge_global_data={"user": object()})
    assert len(smtp.received) == 2


def test_a_message_may_carry_a_request(smtp):
    request = RequestFactory().get("/")
    request.lock = threading.Lock()
    assert [send(request=request).replayed, send(request=request).replayed] == [False, True]


@pytest.mark.filterwarnings("ignore:The 'auth_user'")
def test_the_account_is_part_of_the_key(smtp):
    for user in ("one", "two", "two"):
        mail.send_mail("Hello", "Body", None, ["ann@example.com"], auth_user=user, auth_password="")
    assert len(smtp.received) == 2


def test_async_code_may_send_and_keeps_its_keys(smtp, transactional_db):
    async def view():
        return [send().replayed, send().replayed, send(key="k").replayed, send(key="k").replayed]

    assert asyncio.run(view()) == [False, True, False, True]
