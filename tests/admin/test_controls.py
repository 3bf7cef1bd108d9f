import pytest
from django.contrib.auth.models import Group
from django.core.management import call_command

from django_idemmail import FOREVER, clock
from django_idemmail.admin import search
from django_idemmail.models import Email, IdempotencyKey, Tag
from tests.admin.support import act, listed, page_of, soup, stored, url, words
from tests.support.mail import send

pytestmark = pytest.mark.django_db


@pytest.fixture
def group():
    return Group.objects.create(name="Choir")


@pytest.fixture
def email(smtp, group):
    stored("Other", tags=["news"])
    return stored(about=group, tags=["spring & <b>sale", "vip"], send_priority="high")


def test_the_page_links_to_the_object_and_to_mail_like_it(admin_client, email, group):
    details = soup(admin_client.get(page_of(email))).select_one("#details")
    links = {link.text: link["href"] for link in details.select("a")}
    assert "High" in details.text
    assert links[f"auth.group:{group.pk}"] == f"/admin/auth/group/{group.pk}/change/"
    for text in ("All its mail", "spring & <b>sale", "vip"):
        assert list(admin_client.get(links[text]).context["cl"].result_list) == [email]


def test_the_object_is_no_link_for_one_who_may_not_see_it(staff, email):
    assert "/auth/group/" not in staff("view_email").get(page_of(email)).text


def test_the_list_filters_by_priority_and_offers_recent_tags(admin_client, email):
    assert listed(admin_client, priority="high") == [email]
    assert (
        "news"
        in soup(admin_client.get(url("email_changelist"))).select_one("#changelist-filter").text
    )


@pytest.mark.parametrize("recent", [5000, 0])
def test_search_finds_a_tag_and_the_object(admin_client, email, group, monkeypatch, recent):
    monkeypatch.setattr(search, "RECENT", recent)
    for term in ("vip", f"auth.group:{group.pk}", "contains: SPRING"):
        assert listed(admin_client, q=term) == [email], term


def test_a_key_that_outlived_its_history_is_found_and_released(
    admin_client, admin_user, smtp, travel
):
    first = stored(key="welcome:ann@example.com", idempotency_ttl=FOREVER)
    assert "Expires Never" in words(admin_client.get(page_of(first))).replace(
        "ExpiresN", "Expires N"
    )
    travel(400 * clock.DAY)
    call_command("purge_idempotency_keys", verbosity=0)
    assert not Email.objects.exists()
    admin_client.force_login(admin_user)
    (key,) = listed(admin_client, "idempotencykey", q="welcome:ann@example.com")
    page = words(admin_client.get(url("idempotencykey_change", key.pk)))
    assert "Never" in page
    assert "Sent; purged from history" in page
    act(admin_client, "idempotencykey_release", key.pk)
    assert not IdempotencyKey.objects.exists()
    assert not send(key="welcome:ann@example.com").replayed


def test_erasure_takes_the_tags_and_the_object(email):
    call_command("erase_recipient", email.recipient, interactive=False, verbosity=0)
    assert (Tag.objects.count(), Email.objects.exclude(about=None).count()) == (0, 0)
