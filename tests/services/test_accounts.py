"""Each tenant's mail leaves by its own account, whoever delivers it."""

from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from django.core import checks

from django_idemmail.exceptions import ConfigurationError
from django_idemmail.models import Email, Outage
from tests.support.mail import DJANGO_SMTP, SMTP, deliver, message, send

pytestmark = pytest.mark.django_db
tenant = ContextVar("tenant", default=None)
ACCOUNTS = {}


def current_account():
    return tenant.get()


def options_for(account):
    return ACCOUNTS[account] if account else {}


@contextmanager
def as_tenant(name):
    token = tenant.set(name)
    yield
    tenant.reset(token)


@pytest.fixture(params=[SMTP, DJANGO_SMTP], ids=["ours", "djangos"])
def servers(request, smtp, start_smtp, configure):
    started = {"acme": start_smtp(login=("acme", "a")), "7": start_smtp(login=("7", "b"))}
    for name, server in started.items():
        login = dict(zip(["username", "password"], server.login, strict=True))
        ACCOUNTS[name] = {"host": server.host, "port": server.port, **login}
    configure(
        DELIVERY="worker",
        ACCOUNT_FUNCTION=f"{__name__}.current_account",
        SERVICES=[{"BACKEND": request.param, "OPTIONS": f"{__name__}.options_for"}],
    )
    return {**started, None: smtp}


def send_for_each():
    for name in ("acme", 7, None):
        with as_tenant(name):
            send()


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_the_same_email_leaves_by_each_tenants_account(servers, configure, delivery):
    configure(DELIVERY=delivery)
    assert checks.run_checks(tags=["idemmail"]) == []
    send_for_each()
    deliver()
    assert [len(server.received) for server in servers.values()] == [1, 1, 1]


@pytest.mark.parametrize("trouble", ["a wrong password", "no such tenant"])
def test_one_tenants_trouble_holds_only_its_own_mail(servers, travel, trouble):
    send_for_each()
    right = ACCOUNTS.pop("acme")
    if trouble == "a wrong password":
        ACCOUNTS["acme"] = {**right, "password": "wrong"}
    deliver()
    assert [len(server.received) for server in servers.values()] == [0, 1, 1]
    assert Outage.objects.get().service == Email.objects.get(status="held").service == "smtp:acme"
    ACCOUNTS["acme"] = right
    travel(120)
    deliver()
    assert len(servers["acme"].received) == 1


@pytest.mark.parametrize("account", [object(), "x" * 100], ids=["an object", "too long"])
def test_an_account_that_cannot_be_stored_is_refused(servers, account):
    with as_tenant(account), pytest.raises(ConfigurationError, match="ACCOUNT_FUNCTION"):
        message().send()


def test_a_check_says_if_no_service_goes_by_the_account(smtp, configure):
    configure(ACCOUNT_FUNCTION=current_account)
    (problem,) = checks.run_checks(tags=["idemmail"])
    assert "ACCOUNT_FUNCTION" in problem.msg
