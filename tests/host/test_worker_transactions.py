"""What a worker has sent stays on record, whatever becomes of its caller's transaction."""

from contextlib import contextmanager
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import transaction

from django_idemmail.admin import outcomes
from django_idemmail.delivery import handoff
from django_idemmail.models import ApiKey, Email
from tests.api.support import Api
from tests.host.support import history, only, sql
from tests.support.mail import deliver, send
from tests.support.processes import output
from tests.support.transactions import autocommit_off

pytestmark = pytest.mark.django_db(transaction=True)


@contextmanager
def rolled_back():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


@pytest.mark.parametrize("caller", [autocommit_off, rolled_back])
@pytest.mark.parametrize("worker", ["command", "task"])
def test_a_rollback_does_not_have_mail_sent_again(smtp, configure, caller, worker):
    configure(DELIVERY="worker")
    email_id = str(send(key="k").id)
    with caller():
        deliver() if worker == "command" else handoff.run([email_id])
    deliver()
    assert (smtp.subjects, history()) == (["Receipt"], {"sent": 1})


def test_inside_atomic_it_sends_after_the_commit(smtp, configure):
    configure(DELIVERY="worker")
    with transaction.atomic():
        send(key="k")
        deliver()
        assert smtp.subjects == []
    assert (smtp.subjects, history()) == (["Receipt"], {"sent": 1})


@pytest.mark.parametrize("commits", [False, True])
def test_the_admin_sends_after_the_commit_of_a_projects_middleware(smtp, configure, commits):
    configure(DELIVERY="worker")
    email_id = send(key="k").id
    configure(DELIVERY="inline")
    with transaction.atomic() if commits else rolled_back():
        outcomes.send_now([email_id])
    assert (len(smtp.received), history()) == (commits, {"sent" if commits else "queued": 1})


def test_the_api_commits_with_autocommit_off(smtp):
    api = Api()
    with autocommit_off():
        assert api.send("k").status_code == 201
    assert (smtp.subjects, history()) == (["Receipt"], {"sent": 1})


@pytest.mark.host
@only("postgresql")
def test_a_command_keeps_to_the_callers_schema(site, smtp, configure):
    def scenario():
        for schema in ("public", '"north east", public'):
            sql(f"SET search_path = {schema.split(',')[0]}")
            call_command("migrate", "django_idemmail", verbosity=0)
            sql(f"SET search_path = {schema}")
            send(schema.strip('"')[:5])
            sql('CREATE SCHEMA IF NOT EXISTS "north east"')
        with autocommit_off():
            deliver()

    configure(DELIVERY="worker")
    site.use_empty_database()
    site.run(scenario)
    assert smtp.subjects == ["north"]


@pytest.mark.host
def test_cron_in_a_project_without_autocommit(site, smtp, configure):
    configure(DELIVERY="worker")
    send(key="k")
    site.database["AUTOCOMMIT"] = False
    for _ in range(2):
        output(site.processes.manage("deliver_emails", **site.settings))
    assert (smtp.subjects, history()) == (["Receipt"], {"sent": 1})


def test_the_other_commands_commit_with_autocommit_off(smtp):
    send()
    with autocommit_off():
        call_command("create_api_key", workspace="shop", stdout=StringIO(), stderr=StringIO())
        call_command("erase_recipient", "ann@example.com", "--no-input", stdout=StringIO())
    assert (ApiKey.objects.count(), Email.objects.to("ann@example.com").count()) == (1, 0)


def test_they_take_part_in_an_atomic_block(db):
    with rolled_back():
        call_command("create_api_key", workspace="shop", stdout=StringIO(), stderr=StringIO())
        assert ApiKey.objects.exists()
    assert not ApiKey.objects.exists()
