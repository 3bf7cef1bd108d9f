import os

import pytest

from tests.providers.server import Provider
from tests.services.scripts import SCRIPTS
from tests.support.mail import smtp_service


@pytest.fixture(autouse=True)
def _no_aws_account(monkeypatch):
    """botocore finds no credentials of this machine's, and asks no metadata service for any."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture
def server():
    with Provider() as started:
        yield started


@pytest.fixture
def use(db, server, smtp, configure):
    """Make a scripted provider the primary. `smtp` is its backup, if there is to be one."""

    def set_up(name, *, backup=True, backend=None, **options):
        script = SCRIPTS[name]
        server.otherwise = script.accepted
        primary = {
            "NAME": "primary",
            "BACKEND": backend or script.backend,
            "OPTIONS": script.options(server.url) | options,
        }
        configure(SERVICES=[primary, smtp_service(smtp, "backup")] if backup else [primary])
        return script

    return set_up
