"""The same jobs in Chromium under each admin theme, at a desk and on a phone.

Run with `-m browser`. With SCREENSHOTS=<folder>, each page's picture is saved there.
"""

import os
import socket
from pathlib import Path

import pytest
from django.conf import settings

from django_idemmail.models import ApiKey, Audience, Contact, Email, Template
from tests.admin.support import failed, page_of, stored, unknown, url
from tests.support.factories import EmailFactory, WorkspaceFactory
from tests.support.processes import wait_until
from tests.support.redis import free_port

pytestmark = pytest.mark.browser
THEMES = {
    "stock": {},
    "unfold": {},
    "jazzmin": {"JAZZMIN_UI_TWEAKS": {"default_theme_mode": "auto"}},
    "grappelli": {"ROOT_URLCONF": "tests.admin.project.grappelli_urls"},
}
DESK, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 740}


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(params=THEMES)
def theme(request):
    return request.param


@pytest.fixture
def page(theme, smtp, processes, visit):
    """A theme takes over the admin as it is imported, so each gets a server process."""
    apps = [theme] * (theme != "stock") + settings.INSTALLED_APPS
    port = free_port()
    command = ("runserver", f"127.0.0.1:{port}", "--noreload", "--insecure")
    processes.manage(*command, INSTALLED_APPS=apps, **THEMES[theme])
    wait_until(lambda: listening(port))
    page = visit(f"http://127.0.0.1:{port}")
    page.set_viewport_size(DESK)
    errors = []
    page.on("response", lambda response: response.status < 500 or errors.append(response.url))
    page.on("pageerror", errors.append)
    yield page
    assert errors == []


def picture(page, *names):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{'-'.join(map(str, names))}.png"))


def run_on_all(page, theme, action):
    page.locator("#action-toggle").check()
    page.locator("select[name=action]").select_option(action, force=True)
    page.locator("button[name=index], .grp-changelist-actions button").first.click()


def save(page):
    page.locator("[name=_save]").first.click()


def test_an_agents_day(page, theme, smtp):
    unknown(smtp, "Your receipt", key="order-1")
    page.goto(url("overview_changelist"))
    page.get_by_label("Find an email").fill("Ann [mailto:ann@example.com]")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Your receipt").click()
    page.get_by_role("link", name="Resend").click()
    page.get_by_role("button", name="Resend").click()
    page.get_by_text("admin resent it.").wait_for()
    assert len(smtp.received) == 2

    page.goto(page_of(failed(smtp, key=False)))
    page.get_by_role("link", name="Send a copy").click()
    page.get_by_label("Send it to").fill("anne@example.com")
    picture(page, theme, "copy")
    page.get_by_role("button", name="Send a copy").dblclick()
    page.get_by_text("Sent through “smtp”.").first.wait_for()
    assert [one.recipients for one in smtp.received[2:]] == [["anne@example.com"]]

    for size in (DESK, PHONE):
        unknown(smtp, key=False), unknown(smtp, key=False)
        page.set_viewport_size(size)
        page.goto(url("email_changelist") + "?status=unknown")
        run_on_all(page, theme, "mark_sent")
        page.get_by_role("button", name="Mark as sent").wait_for()
        picture(page, theme, "selection", size["width"])
        page.get_by_role("button", name="Mark as sent").click()
        page.get_by_text("2 of 2: Marked as sent.").wait_for()
    assert not Email.objects.filter(status="unknown")


def test_an_api_owners_day(page, theme):
    workspace = WorkspaceFactory()
    contact = Contact.objects.create(workspace=workspace, email="ann@example.com")
    page.goto(url("contact_change", contact.pk))
    Contact.objects.update(unsubscribed=True)
    contact.audiences.add(Audience.objects.create(workspace=workspace, name="News"))
    page.locator("#id_first_name").fill("Ann")
    save(page)
    page.get_by_text("was changed successfully").wait_for()
    assert Contact.objects.filter(first_name="Ann", unsubscribed=True, audiences__name="News")

    long = "customer.billing_address." * 4 + "city"
    html = f'<p style="color: rgb(1, 2, 3)">\n{{{{{long}}}}}</p>'
    template = Template.objects.create(workspace=workspace, name="A", alias="a", html=html)
    page.goto(url("template_change", template.pk))
    page.locator("#id_subject").fill("Edited")
    sample = page.get_by_label(long)
    sample.fill("Bonn")
    assert sample.bounding_box()["width"] > 150
    page.get_by_role("button", name="Preview").click()
    frame = page.frame_locator("[name=preview-frame]")
    frame.get_by_text("Edited").wait_for()
    body = frame.frame_locator("iframe").get_by_text("Bonn")
    assert body.evaluate("p => getComputedStyle(p).color") == "rgb(1, 2, 3)"
    picture(page, theme, "preview")
    Template.objects.update(html="Meanwhile")
    save(page)
    page.get_by_text("was changed successfully").wait_for()
    assert Template.objects.values_list("subject", "html").get() == ("Edited", "Meanwhile")

    page.goto(url("workspace_change", workspace.pk))
    page.locator("#id_add_credits").fill("5")
    page.locator("[name=_save]").first.dblclick()
    page.get_by_text("Credits now: 5.").first.wait_for()

    page.goto(url("apikey_add") + f"?workspace={workspace.pk}")
    page.locator("#id_name").fill("prod")
    page.locator("[name=_save]").first.dblclick()
    secret = page.locator(".idem-secret").inner_text()
    picture(page, theme, "secret")
    assert ApiKey.objects.get().last_four == secret[-4:]


def test_every_page_fits_the_screen(page, theme, smtp):
    workspace = WorkspaceFactory(credits=3)
    address = f"{'x' * 60}@{'y' * 50}.example.com"
    Contact.objects.create(workspace=workspace, email=address)
    EmailFactory.create_batch(106, status="held")
    stored(key="order-1"), stored(key="order-1"), unknown(smtp, "Your invoice")
    email = failed(smtp, "Welcome", to=[address], alternatives=[("<h1>Hi</h1>", "text/html")])
    lists = "overview email idempotencykey workspace apikey template domain audience contact"
    targets = {name: url(f"{name}_changelist") for name in lists.split()} | {
        "nothing": url("email_changelist") + "?q=ann@example.com+7777",
        "one": page_of(email),
        "confirm": url("email_resend", email.pk),
        "form": url("workspace_change", workspace.pk),
        "log": url("email_history", email.pk),
        "delete": url("workspace_delete", workspace.pk),
    }
    for name, target in targets.items():
        page.set_viewport_size(DESK)
        page.emulate_media(color_scheme="light")
        assert page.goto(target).status == 200
        for table in page.locator("#result_list").all():
            hidden = table.evaluate("({parentNode: box}) => box.scrollWidth - box.clientWidth")
            assert hidden <= 1, name
        assert page.evaluate("document.documentElement.scrollWidth") <= DESK["width"], name
        picture(page, theme, name, "desk")

        page.set_viewport_size(PHONE)
        page.emulate_media(color_scheme="dark")
        page.reload()
        picture(page, theme, name, "phone")
        if theme != "grappelli":  # It has one layout, for wide screens.
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], name


@pytest.mark.parametrize("theme", ["stock"])
def test_on_a_phone_filters_and_select_all_come_before_the_rows(page):
    EmailFactory.create_batch(106, status="held")
    page.set_viewport_size(PHONE)
    page.goto(url("email_changelist"))
    filters, select_all, first_row = (
        page.locator(part).first.bounding_box()["y"]
        for part in ("#changelist-filter", "#action-toggle", "#result_list tbody tr")
    )
    assert filters < PHONE["height"]
    assert filters < select_all < first_row
    page.locator("#changelist-filter").get_by_role("link", name="Held").click()
    page.locator("#action-toggle").check()
    page.get_by_text("Select all 106").click()
    page.locator("select[name=action]").select_option("cancel")
    page.locator("button[name=index]").click()
    page.get_by_text("and 86 more").wait_for()
