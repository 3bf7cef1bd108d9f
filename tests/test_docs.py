import re
from dataclasses import fields
from datetime import date, timedelta
from types import SimpleNamespace

import pytest
from django.db import transaction
from django.utils import timezone

import django_idemmail
from django_idemmail.conf import Config, config
from django_idemmail.exceptions import DeliveryUnknown
from django_idemmail.models import Status
from django_idemmail.signals import email_unknown
from tests.support.documents import code_blocks, run_examples
from tests.support.mail import deliver, message
from tests.support.processes import ROOT

pytestmark = pytest.mark.django_db


def test_the_readme_sends_once(smtp, capsys):
    exec(code_blocks("README.md")[-1], {})
    assert capsys.readouterr().out == "True\n"
    assert smtp.subjects == ["Your receipt"]


def test_the_recipes_survive_a_retry_an_hour_later(smtp, travel):
    recipes = run_examples("docs/keys.md")
    for _ in range(2):
        recipes["on_payment"]({"order": 1, "amount": "9.90", "email": "ann@example.com"})
        recipes["send_invoice"](7, "ann@example.com")
        recipes["send_digests"](date(2027, 1, 2), ["ann@example.com", "bob@example.com"])
        recipes["send_login_code"](1, "123456", "ann@example.com")
        travel(3600)
    assert len(smtp.received) == 5
    recipes["send_login_code"](2, "654321", "ann@example.com")
    assert len(smtp.received) == 6


def test_the_signal_receiver(smtp, caplog):
    receiver = run_examples("docs/guarantees.md")["page_on_call"]
    smtp.lose_reply()
    with pytest.raises(DeliveryUnknown):
        message().send()
    email_unknown.disconnect(receiver)
    assert "needs a decision" in caplog.text


def test_trying_again_after_each_error(smtp):
    examples = run_examples("docs/guarantees.md")
    email_unknown.disconnect(examples["page_on_call"])
    smtp.fail("DOT", "451 try later", times=4)
    assert "did not go out" in examples["try_to_send"](message())
    deliver()
    assert smtp.received == []
    smtp.lose_reply()
    assert "may have gone out" in examples["try_to_send"](message())
    assert examples["try_to_send"](message()) == "unknown"
    assert len(smtp.received) == 1


def test_the_controls_page(smtp, travel, admin_user):
    examples = run_examples("docs/controls.md")
    examples["send_receipt"](admin_user)
    assert [row["subject"] for row in examples["mail_about"](admin_user)] == ["Your receipt"]
    starts_at = timezone.now() + timedelta(days=2)
    kept, called_off = (
        SimpleNamespace(email=address, starts_at=starts_at)
        for address in ("ann@example.com", "bob@example.com")
    )
    examples["remind"](kept)
    examples["remind"](called_off)
    examples["call_off"](called_off)
    for _ in range(2):
        examples["welcome"](admin_user)
        travel(25 * 3600)
        deliver()
    assert smtp.subjects == ["Your receipt", "Welcome", "See you tomorrow"]
    assert smtp.received[-1].recipients == [kept.email]


@pytest.mark.django_db(transaction=True)
def test_an_invitation_goes_at_once_and_keeps_its_key_after_a_rollback(smtp, configure, admin_user):
    configure(DELIVERY="worker")
    invite = run_examples("docs/controls.md")["invite"]
    with transaction.atomic():
        invite(admin_user)
        assert smtp.subjects == ["You are invited"]
        transaction.set_rollback(True)
    invite(admin_user)
    assert smtp.subjects == ["You are invited"]


def test_the_glossary_has_every_status():
    documented = re.findall(r"^\| `(\w+)` ", (ROOT / "docs/glossary.md").read_text(), re.M)
    assert sorted(documented) == sorted(Status.values)


def test_the_settings_page_is_valid_and_complete(override):
    override(IDEMMAIL=run_examples("docs/settings.md")["IDEMMAIL"])
    assert config().rate_limit.limit == 600
    documented = re.findall(r"^\| `([A-Z_]+)` ", (ROOT / "docs/settings.md").read_text(), re.M)
    assert sorted(documented) == sorted(field.name.upper() for field in fields(Config))


def test_the_moving_page(smtp, configure, travel, admin_user, django_user_model):
    examples = run_examples("docs/moving.md")
    configure(**examples["IDEMMAIL"])
    paid = django_user_model.objects.create(email="paid@example.com")
    examples["remind"](admin_user)
    assert django_idemmail.cancel(examples["remind"](paid))
    deliver()
    assert smtp.received == []
    travel(25 * 3600)
    deliver()
    assert [one.recipients for one in smtp.received] == [[admin_user.email]]


def test_the_testing_page(mailoutbox):
    run_examples("docs/testing.md")["test_retries_give_one_receipt"]()
    assert [sent.subject for sent in mailoutbox] == ["Your receipt"]


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
