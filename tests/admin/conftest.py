import os
from contextlib import ExitStack
from shutil import which
from unittest import mock

import pytest
from django.conf import settings
from django.contrib.auth.models import Permission
from django.test import Client


@pytest.fixture
def staff(db, django_user_model):
    """Make a logged-in client that has just these permissions."""

    def log_in(*codenames):
        name = f"staff{django_user_model.objects.count()}"
        user = django_user_model.objects.create_user(name, is_staff=True)
        user.user_permissions.set([Permission.objects.get(codename=one) for one in codenames])
        client = Client()
        client.force_login(user)
        return client

    return log_in


@pytest.fixture(scope="module")
def browser(django_db_setup):
    from playwright.sync_api import sync_playwright

    chromium = which("chromium")
    assert chromium, "The browser tests need chromium on PATH."
    # Playwright runs an event loop on this thread, which Django would take for async code.
    with mock.patch.dict(os.environ, DJANGO_ALLOW_ASYNC_UNSAFE="1"), sync_playwright() as driver:
        only_loopback = (
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
        )
        yield driver.chromium.launch(executable_path=chromium, args=[only_loopback])


@pytest.fixture
def visit(browser, transactional_db, admin_client):
    """Open a browser page on a site, logged in as its superuser."""
    with ExitStack() as stack:

        def open_page(site):
            context = stack.enter_context(browser.new_context(base_url=site))
            session = admin_client.cookies[settings.SESSION_COOKIE_NAME]
            context.add_cookies([{"name": session.key, "value": session.value, "url": site}])
            context.set_default_timeout(20_000)
            return context.new_page()

        yield open_page
