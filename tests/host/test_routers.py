"""A database for each tenant, chosen by a router."""

from contextlib import contextmanager
from copy import deepcopy

import pytest
from asgiref.local import Local
from django.core.management import call_command
from django.db import connections, transaction
from django.http import HttpResponse
from django.test import Client
from django.urls import path

from django_idemmail.models import Email
from tests.support.mail import send

pytestmark = pytest.mark.host

TENANTS = ("north", "south")
_chosen = Local()


class Router:
    def db_for_write(self, model, **hints):
        return getattr(_chosen, "alias", None)

    db_for_read = db_for_write


@contextmanager
def tenant(alias):
    _chosen.alias = alias
    try:
        yield
    finally:
        del _chosen.alias


def middleware(get_response):
    def choose(request):
        with tenant(request.GET["tenant"]):
            return get_response(request)

    return choose


def view(request):
    return HttpResponse(send(key="order-1").replayed)


async def async_view(request):
    return view(request)


urlpatterns = [path("sync", view), path("async", async_view)]


@pytest.fixture(autouse=True)
def _databases(site):
    databases = {"default": deepcopy(site.database)}
    for alias in TENANTS:
        site.database["NAME"] = databases["default"]["NAME"]
        site.use_empty_database()
        databases[alias] = deepcopy(site.database)
    site.settings.update(
        DATABASES=databases,
        ROOT_URLCONF=__name__,
        DATABASE_ROUTERS=[f"{__name__}.Router"],
        MIDDLEWARE=[f"{__name__}.middleware"],
    )


def migrate():
    for alias in TENANTS:
        call_command("migrate", "django_idemmail", database=alias, verbosity=0)


def histories():
    return [[email.status for email in Email.objects.using(alias)] for alias in connections]


@pytest.mark.parametrize(("page", "delivery"), [("/async", "inline"), ("/sync", "background")])
def test_each_tenants_view_has_its_own_keys(site, smtp, configure, page, delivery):
    def scenario(page):
        migrate()
        for alias in TENANTS:
            Client(headers={"Host": "localhost"}).get(page, {"tenant": alias})
        return histories()

    configure(DELIVERY=delivery)
    assert site.run(scenario, page) == [[], ["sent"], ["sent"]]
    assert smtp.subjects == ["Receipt"] * 2


def test_a_commit_that_comes_after_the_tenant_is_cleared(site, smtp):
    def scenario():
        migrate()
        with transaction.atomic(using="north"), tenant("north"):
            send(key="order-1")
        return histories()

    assert site.run(scenario) == [[], ["sent"], []]
    assert smtp.subjects == ["Receipt"]
