import pytest

from django_idemmail import clock
from tests.providers.server import Provider
from tests.support.mail import deliver, smtp_service


@pytest.fixture(autouse=True)
def _queued(db, smtp, configure):
    configure(DELIVERY="worker")


@pytest.fixture
def backup(smtp, start_smtp, configure):
    server = start_smtp()
    configure(SERVICES=[smtp_service(smtp, "primary"), smtp_service(server, "backup")])
    return server


@pytest.fixture
def provider(smtp, configure):
    """A primary that takes keys, with `smtp` as its backup."""
    with Provider() as server:
        configure(SERVICES=[server.service(), smtp_service(smtp, "backup")])
        yield server


@pytest.fixture
def deliver_when_due(travel):
    """Make the next pass that concerns an email, and return how long it had to wait."""

    def run(email):
        email.refresh_from_db()
        wait = -clock.since(email.due_at)
        travel(wait + 0.01)
        deliver()
        email.refresh_from_db()
        return wait

    return run
