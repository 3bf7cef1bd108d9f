import os
import re

import pytest
from django.core.management import call_command

from django_idemmail.transports import emailit, frontmail
from tests.providers.server import API_KEY
from tests.support.mail import mail_settings, send
from tests.support.processes import ROOT

PAGE = (ROOT / "docs" / "delivery.md").read_text()
SERVICES, ALONE, ENGINE, REFUSALS = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def run(provider, monkeypatch):
    for module, name in ((emailit, "EMAILIT_API_KEY"), (frontmail, "FRONTMAIL_API_KEY")):
        monkeypatch.setattr(module.EmailBackend, "default_base_url", provider.url)
        monkeypatch.setenv(name, API_KEY)

    def execute(example):
        exec(example, names := {"os": os})
        return names.get("IDEMMAIL")

    return execute


@pytest.mark.parametrize("example", [SERVICES, ENGINE, REFUSALS])
def test_the_settings_pass_the_checks(run, override, example):
    chosen = run(example)
    override(IDEMMAIL=chosen, **mail_settings(**{} if "SERVICES" in chosen else {"host": "a"}))
    call_command("check", "--tag=idemmail", "--fail-level=WARNING")


def test_the_primary_service(run, provider, override, db):
    primary, _ = run(SERVICES)["SERVICES"]
    override(IDEMMAIL={"SERVICES": [primary]}, **mail_settings())
    assert (send().status, provider.requests[0].path) == ("sent", "/v2/emails")


def test_a_transport_alone(run, provider):
    run(ALONE)
    assert provider.keys == ["parcel-77-shipped"]
    assert provider.requests[0].json["template_params"]["parcel"] == 77
