import signal
from contextlib import suppress

import pytest
import requests

from tests.api.support import Api
from tests.support.processes import wait_until
from tests.support.redis import free_port


@pytest.fixture
def api(db, smtp):
    """A full key, whose workspace has the template "parcel". Mail goes to `smtp`."""
    client = Api()
    client.add_template()
    return client


@pytest.fixture
def live(transactional_db, smtp):
    """As `api`, but committed, so that a server can see it."""
    client = Api()
    client.add_template()
    return client


@pytest.fixture
def gunicorn(processes):
    """Start gunicorn, and return its URL. Keyword arguments override Django settings."""
    servers = []

    def start(*options, interface="wsgi", memory=None, **settings):
        address = f"127.0.0.1:{free_port()}"
        application = f"tests.api.site:application({interface!r}, {memory})"
        options += ("--preload", "--log-level=warning", f"--bind={address}")
        servers.append(processes.python("-m", "gunicorn", application, *options, **settings))
        wait_until(lambda: _answers(f"http://{address}/v2"))
        return f"http://{address}"

    yield start
    for server in servers:  # Killing it would orphan its workers.
        server.send_signal(signal.SIGINT)
        server.wait()


def _answers(url):
    with suppress(requests.ConnectionError):
        return requests.get(url).status_code == 404
