"""The admin in projects that are set up differently."""

import html
import re
import subprocess
import sys
from pathlib import Path
from shutil import copytree, which

import pytest
from django.conf import settings
from django.contrib.auth.models import Group

import django_idemmail
from tests.admin.support import act, unknown, url, words
from tests.support.documents import run_examples
from tests.support.processes import output

TOUR = """
    from django.contrib.admin.models import LogEntry
    from django.test import Client
    from tests.admin.project.models import Person
    from tests.admin.support import *

    for alias in ("default", "mail"):
        call_command("migrate", database=alias, run_syncdb=True, verbosity=0)
    client = Client(SERVER_NAME="localhost")
    client.force_login(Person.objects.create(badge="B-7", is_superuser=True))
    doubted = message(key="order-1")
    with suppress(DeliveryError):
        doubted.send()
    assert "1 email may or may not" in words(client.get(url("overview_changelist")))
    assert "1 result" in words(client.get(url("email_changelist"), {"q": "order-1"}))
    email = Email.objects.using("mail").get()
    assert "B-7 resent it." in words(act(client, "email_resend", email.pk))
    assert "Key released." in words(act(client, "idempotencykey_release", email.key_digest))
    print(LogEntry.objects.count())
"""


def test_a_custom_user_a_router_and_atomic_requests(smtp, processes, tmp_path):
    def database(name):
        engine = "django.db.backends.sqlite3"
        options = {"init_command": "PRAGMA synchronous=OFF"}
        path = str(tmp_path / name)
        return {"ENGINE": engine, "NAME": path, "OPTIONS": options, "ATOMIC_REQUESTS": True}

    smtp.lose_reply()
    process = processes.script(
        TOUR,
        INSTALLED_APPS=[*settings.INSTALLED_APPS, "tests.admin.project"],
        AUTH_USER_MODEL="project.Person",
        MIGRATION_MODULES=dict.fromkeys(["admin", "auth", "contenttypes"]),
        DATABASES={name: database(name) for name in ("default", "mail", "replica")},
        DATABASE_ROUTERS=["tests.admin.project.routers.MailRouter"],
    )
    assert output(process) == "2"
    assert len(smtp.received) == 2


def test_without_time_zone_support(admin_client, smtp, override, transactional_db):
    override(USE_TZ=False, TIME_ZONE="Pacific/Auckland")
    email = unknown(smtp, key="order-1")
    assert "1 email may or may not" in words(admin_client.get(url("overview_changelist")))
    assert "1 email" in words(admin_client.get(url("email_changelist"), {"when": "hour"}))
    assert "admin resent it." in words(act(admin_client, "email_resend", email.pk))
    assert "Active" in words(admin_client.get(url("idempotencykey_changelist")))
    assert "Up smtp Last took mail" in words(admin_client.get(url("overview_changelist")))


def test_another_admin_site_links_only_to_itself(admin_client, smtp, override):
    override(ROOT_URLCONF="tests.admin.project.urls")
    email = unknown(smtp, key="order-1", alternatives=[("<p>Hi</p>", "text/html")])
    for page in ("overview/", "email/", f"email/{email.pk}/change/", "idempotencykey/"):
        text = admin_client.get(f"/support/django_idemmail/{page}").text
        links = set(map(html.unescape, re.findall(r'(?:href|src|action)="(/[^"]*)"', text)))
        assert any(link.startswith("/support/django_idemmail/email/") for link in links)
        assert not any(link.startswith("/admin/") for link in links)


@pytest.mark.skipif(not which("xgettext"), reason="needs gettext")
def test_strings_can_be_translated(admin_client, smtp, override, tmp_path):
    app = copytree(Path(django_idemmail.__file__).parent, tmp_path / "app")
    (app / "locale").mkdir(exist_ok=True)
    command = [sys.executable, "-m", "django", "makemessages", "--locale=de", "--no-wrap"]
    subprocess.run(command, cwd=app, env={"PATH": Path(which("xgettext")).parent}, check=True)
    catalogue = app / "locale/de/LC_MESSAGES/django.po"
    source = catalogue.read_text().replace("#, fuzzy\n", "")
    catalogue.write_text(re.sub(r'msgid "(.+)"\nmsgstr ""', r'msgid "\1"\nmsgstr "DE \1"', source))
    subprocess.run(["msgfmt", "-o", catalogue.with_suffix(".mo"), catalogue], check=True)

    override(LOCALE_PATHS=[app / "locale"], LANGUAGE_CODE="de")
    text = words(admin_client.get(url("email_change", unknown(smtp).pk)))
    for phrase in ("Timeline", "“smtp” gave no clear answer", "Mark as sent", "It may or may not"):
        assert f"DE {phrase}" in text


def test_the_examples_in_the_manual(db):
    names = run_examples("docs/admin.md")
    assert Group.objects.get(name="Support").permissions.count() == 3
    assert names["site"].is_registered(django_idemmail.models.Email)
