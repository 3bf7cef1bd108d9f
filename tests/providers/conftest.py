from types import SimpleNamespace

import pytest

from django_idemmail.transports import base, emailit, frontmail
from tests.providers.server import API_KEY, Provider


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def waits(monkeypatch):
    """The pauses between attempts, noted instead of taken."""
    noted = []
    for module in (base, frontmail):
        monkeypatch.setattr(module, "time", SimpleNamespace(sleep=noted.append))
    return noted


@pytest.fixture
def make_emailit(provider, waits):
    defaults = {"api_key": API_KEY, "base_url": provider.url}
    return lambda **options: emailit.EmailBackend(**defaults | options)


@pytest.fixture
def make_frontmail(provider, waits):
    defaults = {"api_key": API_KEY, "base_url": provider.url, "template_id": "tpl_any"}
    return lambda **options: frontmail.EmailBackend(**defaults | options)


@pytest.fixture(params=["make_emailit", "make_frontmail"])
def make_backend(request):
    return request.getfixturevalue(request.param)
