"""Every page, with real rows, as a person reads it."""

import re
from datetime import UTC, datetime

import pytest
import time_machine
from django.contrib import admin
from django.urls import resolve

from django_idemmail import clock
from django_idemmail.models import (
    ApiKey,
    Audience,
    Contact,
    Domain,
    Suppression,
    Template,
    Workspace,
)
from tests.admin.support import Form, soup, stored, text_of, unknown, url

pytestmark = pytest.mark.django_db
NOW, TOMORROW = "March 1, 2027, 10:30 a.m. CET", "March 2, 2027, 10:30 a.m. CET"
LISTS = {
    "email": [
        {
            "Status": "Unknown",
            "Subject": "Lost",
            "To": "bob@example.com",
            "Key": "-",
            "Created": NOW,
        },
        {
            "Status": "Sent 1 repeat",
            "Subject": "Receipt",
            "To": "ann@example.com +1",
            "Key": "order-1",
            "Created": NOW,
        },
    ],
    "idempotencykey": [
        {
            "Key": "order-1",
            "State": "Active",
            "Kind": "Explicit",
            "Workspace": "Shop",
            "Email": "View email",
            "Expires": TOMORROW,
        }
    ],
    "workspace": [
        {
            "Name": "Shop",
            "Credits": "93",
            "Recipients a day": "50",
            "Recipients today (UTC)": "7",
            "Emails today": "2",
        }
    ],
    "apikey": [
        {
            "Name": "prod",
            "State": "Active",
            "Workspace": "Shop",
            "Scope": "Full access",
            "Ends in": "…Ab12",
            "Last used": NOW,
            "Created": NOW,
        }
    ],
    "template": [
        {
            "Name": "Welcome",
            "Alias": "welcome",
            "Workspace": "Shop",
            "Subject": "Hi {{name}}",
            "Updated": NOW,
            "Preview": "Preview",
        }
    ],
    "suppression": [
        {
            "Email address": "zed@example.com",
            "Why": "Asked",
            "Applies to": "Shop",
            "Since": NOW,
            "Until": "-",
        }
    ],
    "domain": [{"Name": "example.com", "Workspace": "Shop", "Created": NOW}],
    "audience": [{"Name": "News", "Workspace": "Shop", "Contacts": "1", "Created": NOW}],
    "contact": [
        {
            "Email address": "ann@example.com",
            "First name": "Ann",
            "Last name": "Lee",
            "Workspace": "Shop",
            "Subscribed": "True",
            "Created": NOW,
        }
    ],
}


@pytest.fixture
def rows(smtp, configure, override, admin_client, admin_user):
    override(TIME_ZONE="Europe/Berlin")
    configure(WORKSPACE="Shop", KEEP_CONTENT=3600)
    with time_machine.travel(datetime(2027, 3, 1, 9, 30, tzinfo=UTC)):
        admin_client.force_login(admin_user)
        shop = Workspace.objects.create(name="Shop", credits=93, daily_limit=50, usage=7)
        for _ in range(2):
            email = stored(cc=["cy@example.com"], key="order-1")
        unknown(smtp, "Lost", to=["bob@example.com"], key=False)

        def own(model, **fields):
            return model.objects.create(workspace=shop, **fields)

        made = {
            "email": email,
            "idempotencykey": email.keys.get(),
            "workspace": shop,
            "apikey": own(ApiKey, name="prod", last_four="Ab12", last_used_at=clock.now()),
            "template": own(Template, name="Welcome", alias="welcome", subject="Hi {{name}}"),
            "suppression": own(Suppression, address="zed@example.com", reason="Asked"),
            "domain": own(Domain, name="example.com"),
            "audience": own(Audience, name="News"),
            "contact": own(Contact, email="ann@example.com", first_name="Ann", last_name="Lee"),
        }
        made["contact"].audiences.add(made["audience"])
        yield made


def table(response):
    page = soup(response)
    heads = [text_of(head) for head in page.select("#result_list thead th .text")][1:]
    return [
        {
            head: cell.img["alt"] if cell.img else text_of(cell)
            for head, cell in zip(heads, row.select("[class^=field-]"), strict=True)
        }
        for row in page.select("#result_list tbody tr")
    ]


def test_every_cell_of_every_list(admin_client, rows):
    ours = {m._meta.model_name for m in admin.site._registry if "idemmail" in m._meta.app_label}
    assert ours == {"overview", *LISTS}
    assert {name: table(admin_client.get(url(f"{name}_changelist"))) for name in LISTS} == LISTS


def test_counts_lead_to_what_they_count(admin_client, rows):
    for name, cell, counted in [
        ("audience", "contact_count", "contact"),
        ("workspace", "emails_today", "email"),
    ]:
        link = soup(admin_client.get(url(f"{name}_changelist"))).select_one(f".field-{cell} a")
        assert table(admin_client.get(link["href"])) == LISTS[counted]


def test_the_facts_on_each_rows_own_page(admin_client, rows):
    def facts(name):
        page = soup(admin_client.get(url(f"{name}_change", rows[name].pk)))
        return [text_of(one) for one in page.select(".readonly, .idem-facts dd")]

    email, key = rows["email"], rows["idempotencykey"]
    assert facts("idempotencykey") == [*LISTS["idempotencykey"][0].values(), NOW, str(key.pk)]
    assert facts("workspace") == ["93", "7", "2"]
    assert facts("apikey") == [rows["apikey"].public_id, "Active", "…Ab12", NOW, "-"]
    assert facts("audience") == [rows["audience"].public_id, "1"]
    for name in ("template", "domain", "contact"):
        assert facts(name) == [rows[name].public_id]
    people = ["ann@example.com", "cy@example.com", "shop@example.com"]
    assert facts("email")[:6] == [*people, email.message_id, str(email.pk), "smtp"]
    assert facts("email")[-4:] == ["Explicit", "order-1", "Nothing: the sender gave it.", TOMORROW]


def test_the_overviews_figures(admin_client, rows):
    page = soup(admin_client.get(url("overview_changelist")))
    assert [text_of(figure) for figure in page.select(".idem-figures a")] == [
        "Sent 1 last 7 days",
        "Failed 0 last 7 days",
        "Duplicates prevented 1 last 7 days",
        "Unknown 1 now",
        "Held 0 now",
        "Queued 0 now",
    ]
    assert text_of(page.select_one(".idem-rows")) == f"Up smtp Last took mail: {NOW}"


def test_every_link_leads_to_a_page_with_no_internal_name_and_no_time_without_a_zone(
    admin_client, rows
):
    Form(admin_client, url("contact_change", rows["contact"].pk)).save(first_name="Annie")
    waiting, seen = ["/admin/django_idemmail/"], set()
    while waiting:
        target = waiting.pop()
        if target in seen or target.endswith("/download/"):
            continue
        seen.add(target)
        page = soup(admin_client.get(target, follow=True)).select_one("#content")
        text = text_of(page)
        assert not re.search(r"django_idemmail|\bNone\b|object \(|%\(|\{%", text), target
        if "Times are in Europe/Berlin." not in text:
            assert not re.search(r"(\d:\d\d [ap]\.m\.|\d\d:\d\d:\d\d)(?! CES?T)", text), target
        links = (re.split("[?#]", link["href"])[0] for link in page.select("a[href]"))
        waiting += [link for link in links if link.startswith("/admin/django_idemmail/")]
    reached = {resolve(target).url_name.removeprefix("django_idemmail_") for target in seen}
    assert {f"{name}_{page}" for name in LISTS for page in ("change", "history")} <= reached
    assert {"email_resend", "apikey_revoke", "domain_delete", "template_add"} <= reached
