from contextlib import nullcontext

import pytest
from django.db import transaction

from tests.engines import project
from tests.engines.conftest import IMMEDIATE
from tests.support.mail import deliver, message

MODES = ["inline", "background", "worker", "celery", "tasks"]


@pytest.fixture(autouse=True)
def _site(transactional_db, smtp):
    """Every test here has a database and a mail server."""


@pytest.fixture(params=MODES)
def mode(request, configure, override):
    configure(DELIVERY=request.param)
    override(TASKS={"default": IMMEDIATE})
    project.app.set_current()
    project.app.conf.task_always_eager = True
    yield request.param
    project.app.conf.task_always_eager = False


@pytest.fixture(params=[nullcontext, transaction.atomic], ids=["autocommit", "atomic"])
def post(request, mode):
    """Send a message in every way that a site may, and return its status."""

    def send(*args, **fields):
        built = message(*args, **fields)
        with request.param():
            built.send()
        if mode == "worker":
            deliver()
        return built.idemmail_status

    return send
