import pytest

from django_idemmail import signals
from tests.services.conftest import _no_aws_account, server, use  # noqa: F401


@pytest.fixture
def heard(connect):
    """Each signal's name, with the recipient if it is about one."""
    found = []
    for name in ("sent", "unknown", "failed", "delivered", "bounced", "complained"):

        def note(sender, result, report=None, name=name, **kwargs):
            found.append((name, report.recipient) if report else name)

        connect(getattr(signals, f"email_{name}"), note)
    return found
