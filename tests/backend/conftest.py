from contextlib import contextmanager

import django
import pytest
from django.db import OperationalError, connection


@pytest.fixture
def store_down():
    """A context manager in which every statement on this thread's connection fails."""

    def refuse(*args):
        raise OperationalError("the database is down")

    @contextmanager
    def down():
        with connection.execute_wrapper(refuse):
            yield

    return down


@pytest.fixture
def admins(override):
    address = "ops@example.com"
    override(ADMINS=[address] if django.VERSION >= (6, 0) else [("Ops", address)])
