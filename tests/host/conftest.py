import threading
from contextlib import ExitStack

import pytest

from tests.host.support import DEADLINE, Site


@pytest.fixture
def site(request, smtp, processes):
    with ExitStack() as cleanup:
        deployed = Site(processes, cleanup)
        deployed.use(getattr(request, "param", "default"))
        yield deployed
        deployed.stop()


class Silence:
    """For a fault's `before`: the server says nothing until `end()`, or the end of the test."""

    def __init__(self):
        self.reached, self._over = threading.Event(), threading.Event()

    def __call__(self):
        self.reached.set()
        self._over.wait(2 * DEADLINE)

    def wait(self):
        assert self.reached.wait(DEADLINE), "No client came that far."

    def end(self):
        self._over.set()


@pytest.fixture
def silence():
    yield (silent := Silence())
    silent.end()
