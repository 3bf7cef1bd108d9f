import os
import re
import sys
from contextvars import ContextVar
from types import ModuleType, SimpleNamespace

import pytest
from django.core.management import call_command

from django_idemmail.transports import emailit, frontmail
from django_idemmail.transports.wrapped.providers import PROVIDERS
from tests.providers.server import API_KEY
from tests.support.mail import connection, mail_settings, send
from tests.support.processes import ROOT

PAGE = (ROOT / "docs" / "delivery.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def example(*words):
    (found,) = [one for one in EXAMPLES if all(word in one for word in words)]
    return found


@pytest.fixture
def run(provider, monkeypatch):
    for module, name in ((emailit, "EMAILIT_API_KEY"), (frontmail, "FRONTMAIL_API_KEY")):
        monkeypatch.setattr(module.EmailBackend, "default_base_url", provider.url)
        monkeypatch.setenv(name, API_KEY)
    monkeypatch.setenv("POSTMARK_SERVER_TOKEN", API_KEY)

    def execute(code):
        exec(code, names := {"os": os})
        return {name: value for name, value in names.items() if name.isupper()}

    return execute


@pytest.mark.parametrize(
    "code", [one for one in EXAMPLES if one.startswith("IDEMMAIL") and "shop.mail" not in one]
)
def test_the_settings_pass_the_checks(run, override, code):
    override(**run(code), **mail_settings(**{} if "SERVICES" in code else {"host": "127.0.0.1"}))
    call_command("check", "--tag=idemmail", "--fail-level=WARNING")


def test_emailit_as_the_service(run, provider, override, db):
    override(**run(example("EMAILIT_API_KEY")), **mail_settings())
    assert (send().status, provider.requests[0].path) == ("sent", "/v2/emails")


def test_local_development(run, override, db, capsys):
    override(**run(example("console")), **mail_settings())
    send(), send()
    assert capsys.readouterr().out.count("Subject: Receipt") == 1


def test_an_account_for_each_tenant(run, override, db, smtp, monkeypatch):
    tenant = SimpleNamespace(smtp_host="127.0.0.1", smtp_user="acme", smtp_password="secret")
    module = ModuleType("shop.mail")
    module.current_tenant = ContextVar("tenant", default=7)
    module.Tenant = SimpleNamespace(objects=SimpleNamespace(get=lambda pk: {"7": tenant}[pk]))
    exec(example("def options_for"), vars(module))
    monkeypatch.setitem(sys.modules, "shop.mail", module)
    override(**run(example("ACCOUNT_FUNCTION")))
    assert (connection().username, send().status) == ("acme", "queued")


def test_the_table_of_providers_leaves_none_out():
    named = [one.name for one in PROVIDERS if "test backend" not in one.name]
    assert [name for name in named if name not in PAGE] == []


def test_a_transport_alone(run, provider):
    run(example("FRONTMAIL_API_KEY"))
    assert provider.keys == ["parcel-77-shipped"]
    assert provider.requests[0].json["template_params"]["parcel"] == 77
