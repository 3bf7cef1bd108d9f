"""The pages in Chromium, under a strict Content-Security-Policy. Run with `-m browser`."""

import base64
import socket
from email.message import MIMEPart
from email.mime.image import MIMEImage

import django
import pytest
from django.conf import settings
from django.test import override_settings
from pytest_django.live_server_helper import LiveServer

from django_idemmail.models import Email, Template
from tests.admin.support import failed, page_of, stored, unknown, url
from tests.support.factories import WorkspaceFactory

pytestmark = pytest.mark.browser
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response.setdefault("Content-Security-Policy", "default-src 'self'; object-src 'none'")
        return response

    return middleware


@pytest.fixture(scope="module")
def site(django_db_setup):
    """A server of our own, since middleware is fixed when one starts."""
    with override_settings(MIDDLEWARE=[f"{__name__}.strict_policy", *settings.MIDDLEWARE]):
        server = LiveServer("localhost")
        yield server.url
        server.stop()


@pytest.fixture
def page(site, visit):
    return visit(site)


def inline_image(content_id):
    if django.VERSION < (6, 0):
        part = MIMEImage(PIXEL, "gif")
        part["Content-ID"] = content_id
    else:
        part = MIMEPart()
        part.set_content(PIXEL, "image", "gif", disposition="inline", cid=content_id)
    return part


def test_from_the_overview_to_a_resend_with_a_double_click(page, smtp):
    unknown(smtp, "Your receipt", key="order-1")
    page.goto("/admin/")
    page.get_by_role("link", name="Overview", exact=True).click()
    page.get_by_label("Find an email").fill(" Ann <ANN@example.com> ")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Your receipt").click()
    page.get_by_role("link", name="Resend").click()
    page.get_by_role("button", name="Resend").dblclick()
    page.get_by_text("admin resent it.").wait_for()
    assert len(smtp.received) == 2


def test_a_selection_is_confirmed(page, smtp):
    unknown(smtp, "One"), unknown(smtp, "Two")
    page.goto(url("email_changelist"))
    page.locator("#action-toggle").check()
    page.locator("select[name=action]").select_option("mark_sent")
    page.locator("button[name=index]").click()
    page.get_by_role("button", name="Mark as sent").click()
    page.get_by_text("2 of 2: Marked as sent.").wait_for()
    assert Email.objects.filter(status="sent").count() == 2


@pytest.mark.parametrize("view", ["change", "preview"], ids=["framed", "opened by itself"])
def test_the_preview_runs_no_script_and_reaches_nobody(page, smtp, view):
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        remote = f"http://127.0.0.1:{tracker.getsockname()[1]}/"
        markup = f"""
            <meta http-equiv="refresh" content="0; url={remote}">
            <link rel="preconnect" href="{remote}"><link rel="stylesheet" href="{remote}">
            <style>@import "{remote}"; body {{ background: url({remote}) }}</style>
            <p id="mark" style="color: rgb(1, 2, 3)">untouched</p>
            <script>mark.textContent = "script ran"</script>
            <img src="{remote}" onerror="mark.textContent = 'handler ran'">
            <img id="logo" src="cid:logo@example.com">
            <a href="{remote}" target="_self">Unsubscribe</a>
            <form action="{remote}"><button>Send</button></form>
            <iframe src="{remote}"></iframe>
        """
        logo = inline_image("<logo@example.com>")
        email = failed(smtp, alternatives=[(markup, "text/html")], attachments=[logo])
        page.goto(url(f"email_{view}", email.pk))
        frame = page.frames[-1]
        frame.get_by_text("Unsubscribe").click()
        frame.get_by_text("Send").click()
        assert frame.locator("#mark").inner_text() == "untouched"
        assert frame.evaluate("getComputedStyle(mark).color") == "rgb(1, 2, 3)"
        assert frame.evaluate("logo.naturalWidth") == 1
        assert frame.evaluate("origin") == "null"
        tracker.settimeout(0.5)
        with pytest.raises(TimeoutError):
            tracker.accept()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_pages_obey_the_policy_and_fit_the_screen(page, site, smtp, width, scheme):
    long = "x" * 200
    stored(key="order-1")
    email = unknown(smtp, long, long, [f"{long[:60]}@example.com"], key=long)
    template = Template.objects.create(workspace=WorkspaceFactory(), name="A", html="{{name}}")
    problems = []
    page.on("console", lambda note: "favicon" in note.location["url"] or problems.append(note.text))
    page.on("request", lambda request: request.url.startswith(site) or problems.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    for target in [
        *(url(f"{name}_changelist") for name in ("overview", "email", "idempotencykey")),
        page_of(email),
        url("email_resend", email.pk),
        url("template_change", template.pk),
        url("apikey_add"),
    ]:
        assert "default-src 'self'" in page.goto(target).headers["content-security-policy"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width, target
    assert problems == []
