"""Records land where the caller's would."""

from collections import Counter
from contextlib import suppress

import pytest
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction
from django.db.backends.signals import connection_created
from django.http import HttpResponse
from django.test import Client, override_settings
from django.urls import path

from django_idemmail.models import Email
from tests.host.support import history, only, sql
from tests.support import mail
from tests.support.mail import deliver, message, send
from tests.support.processes import wait_until

pytestmark = [pytest.mark.host, only("postgresql")]

APP = "django_idemmail"
TENANTS = ("north", "south")


def use_tenants(site, *, shared, per_tenant):
    shared_apps = ["django_tenants", "tests.host.project.tenants", *[APP] * shared]
    tenant_apps = ["django.contrib.contenttypes", *[APP] * per_tenant]
    site.use_empty_database()
    site.database["ENGINE"] = "django_tenants.postgresql_backend"
    site.settings.update(
        SHARED_APPS=shared_apps,
        TENANT_APPS=tenant_apps,
        INSTALLED_APPS=list(dict.fromkeys([*shared_apps, *tenant_apps, "django.contrib.auth"])),
        DATABASE_ROUTERS=["django_tenants.routers.TenantSyncRouter"],
        TENANT_MODEL="tenants.Tenant",
        TENANT_DOMAIN_MODEL="tenants.Domain",
    )


def create_tenants():
    tenant = apps.get_model(settings.TENANT_MODEL)
    with connection.schema_editor() as editor:
        editor.create_model(tenant)
        editor.create_model(apps.get_model(settings.TENANT_DOMAIN_MODEL))
    call_command("migrate_schemas", shared=True, verbosity=0)
    for name in TENANTS:
        (one := tenant(schema_name=name)).save(verbosity=0)
        one.domains.create(domain=name)


def each_tenant():
    for name in TENANTS:
        connection.set_schema(name)
        yield name
    connection.set_schema_to_public()


def histories(expected):
    """Each tenant's, once it has had time to become the one expected."""
    with suppress(AssertionError):
        wait_until(lambda: [history() for _ in each_tenant()] == [expected] * 2, timeout=10)
    return [history() for _ in each_tenant()]


@pytest.mark.parametrize("shared", [False, True], ids=["tenant-apps", "both-lists"])
def test_each_tenant_has_its_own_keys_and_history(site, smtp, shared):
    def scenario(shared):
        create_tenants()
        for _ in each_tenant():
            with transaction.atomic():
                send("Guessed")
                send("Guessed")
                send("Named", key="order-1")
                send("At once", key="order-2", send_immediately=True)
            send("Named", key="order-1")
            mail.connection().send_messages([message(f"Batch {n}") for n in range(12)])
            with override_settings(IDEMMAIL={"DELIVERY": "worker"}):
                send("Queued")
                deliver()
        return histories({"sent": 16}), history() if shared else {}

    use_tenants(site, shared=shared, per_tenant=True)
    assert site.run(scenario, shared) == [[{"sent": 16}] * 2, {}]
    assert Counter(Counter(smtp.subjects).values()) == {2: 16}


async def async_view(request):
    send()
    send()
    return HttpResponse()


urlpatterns = [path("", async_view)]


def serve_tenants(site):
    site.settings.update(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=TENANTS,
        MIDDLEWARE=["django_tenants.middleware.main.TenantMainMiddleware"],
    )


def visit_each_tenant():
    for name in TENANTS:
        assert Client().get("/", headers={"Host": name}).status_code == 200


def test_a_tenants_async_view_is_recorded_in_its_schema(site, smtp):
    def scenario():
        create_tenants()
        visit_each_tenant()
        return histories({"sent": 1})

    use_tenants(site, shared=False, per_tenant=True)
    serve_tenants(site)
    assert site.run(scenario) == [{"sent": 1}] * 2
    assert smtp.subjects == ["Receipt"] * 2


def test_a_tenants_async_view_has_its_own_workspace(site, smtp):
    def scenario():
        create_tenants()
        with override_settings(IDEMMAIL={"WORKSPACE": lambda: connection.schema_name}):
            visit_each_tenant()
            histories({"sent": 2})
        return Counter(Email.objects.values_list("workspace__name", flat=True))

    use_tenants(site, shared=True, per_tenant=False)
    serve_tenants(site)
    assert site.run(scenario) == {"north": 1, "south": 1}
    assert smtp.subjects == ["Receipt"] * 2


def test_mail_that_waits_for_the_commit_stays_with_its_tenant(site, smtp):
    def scenario():
        create_tenants()
        with transaction.atomic():
            for name in each_tenant():
                send(name, key="order-1")
        return connection.schema_name, histories({"sent": 1})

    use_tenants(site, shared=False, per_tenant=True)
    assert site.run(scenario) == ["public", [{"sent": 1}] * 2]
    assert smtp.subjects == list(TENANTS)


def test_tenants_share_one_second_connection(site, smtp):
    def scenario():
        create_tenants()
        opened = []
        connection.ensure_connection()
        connection_created.connect(lambda **kwargs: opened.append(None), weak=False)
        for number in range(5):
            for _ in each_tenant():
                with transaction.atomic():
                    send(f"Order {number}")
        return len(opened), histories({"sent": 5})

    use_tenants(site, shared=False, per_tenant=True)
    assert site.run(scenario) == [1, [{"sent": 5}] * 2]


def test_tenants_that_share_the_app_get_a_workspace_each(site, smtp):
    def scenario():
        create_tenants()
        with override_settings(IDEMMAIL={"WORKSPACE": lambda: connection.schema_name}):
            for _ in range(2):
                for _ in each_tenant():
                    send("Named", key="order-1")
                    with transaction.atomic():
                        send("Guessed")
                        send("Committed", key="order-2")
            histories({"sent": 6})
        return Counter(Email.objects.values_list("workspace__name", flat=True))

    use_tenants(site, shared=True, per_tenant=False)
    assert site.run(scenario) == {"north": 3, "south": 3}
    assert smtp.subjects == ["Named", "Guessed", "Committed"] * 2


def test_a_project_that_sets_the_search_path_itself(site, smtp):
    def scenario():
        for name in TENANTS:
            sql(f"CREATE SCHEMA {name}; SET search_path = {name}")
            call_command("migrate", APP, verbosity=0)
        found = []
        for name in TENANTS:
            sql(f"SET search_path = {name}")
            with transaction.atomic():
                send()
                send()
            found.append(wait_until(history, timeout=10))
        return found

    site.use_empty_database()
    assert site.run(scenario) == [{"sent": 1}] * 2
    assert smtp.subjects == ["Receipt"] * 2
