import gc
import os
import tempfile
import time
from contextlib import ExitStack

import hypothesis
import pytest
import time_machine
from django.core.cache import cache
from django.db import connection
from django.test import override_settings

from django_idemmail.accept import memory
from django_idemmail.database import backlog
from django_idemmail.delivery import outages
from django_idemmail.transports.smtp import pool
from example_project.smtp_server import SMTPServer
from tests.support.mail import mail_settings
from tests.support.processes import Processes

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_xdist_auto_num_workers(config):
    """Only the whole default suite gets workers. Chosen tests run in one process."""
    by_marker = not config.option.markexpr.startswith("not ")
    return 0 if config.option.file_or_dir or config.option.keyword or by_marker else None


def pytest_configure(config):
    """Without bytecode, each of the many processes that tests start would compile Django anew."""
    if os.environ.get("PYTHONDONTWRITEBYTECODE"):
        bytecode = tempfile.TemporaryDirectory(prefix="idemmail-", ignore_cleanup_errors=True)
        config.add_cleanup(bytecode.cleanup)
        os.environ["PYTHONPYCACHEPREFIX"] = bytecode.name
        del os.environ["PYTHONDONTWRITEBYTECODE"]


def pytest_collection_finish():
    gc.freeze()  # Spares every later collection a scan of all that has been imported.


@pytest.fixture(autouse=True)
def _clean_process_state():
    yield
    pool.close_all()
    backlog._state.writes.clear()
    memory._remembered.clear()
    outages._unwritten.clear()
    cache.clear()


@pytest.fixture
def override():
    """Override Django settings until the test ends."""
    with ExitStack() as stack:
        yield lambda **values: stack.enter_context(override_settings(**values))


@pytest.fixture
def configure(override):
    """Add to IDEMMAIL. Retries keep their number, but hardly wait."""
    current = {"RETRY": {"base_delay": 0.001}}

    def update(**values):
        current.update(values)
        override(IDEMMAIL=dict(current))

    update()
    return update


@pytest.fixture
def start_smtp():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(SMTPServer(**options))


@pytest.fixture
def smtp(start_smtp, override, configure):
    """A server on loopback, with the backend set up to send to it."""
    server = start_smtp()
    override(**mail_settings(host=server.host, port=server.port))
    return server


@pytest.fixture
def travel():
    """Move this process's wall clock forward by so many seconds."""
    with ExitStack() as stack:
        yield lambda seconds: stack.enter_context(time_machine.travel(time.time() + seconds))


@pytest.fixture
def processes(transactional_db):
    started = Processes()
    yield started
    started.end_all()


@pytest.fixture
def server_database():
    if connection.vendor == "sqlite":
        pytest.skip("needs PostgreSQL or MariaDB")


@pytest.fixture
def connect():
    """Connect a receiver to a signal until the test ends."""
    connected = []

    def add(signal, receiver, **options):
        signal.connect(receiver, **options)
        connected.append((signal, receiver, options))

    yield add
    for signal, receiver, options in connected:
        signal.disconnect(receiver, **options)
