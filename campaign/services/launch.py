import signal
from dataclasses import dataclass
from functools import partial
from multiprocessing import RawValue

from campaign.services import provider, smtp
from campaign.services.dialects import DIALECTS
from tests.support.processes import wait_until


@dataclass(frozen=True)
class Service:
    name: str
    backend: str
    options: dict
    stages: tuple[str, ...]
    """Where it can strike its client. At the last it has taken the email."""
    takes_keys: bool
    holds_back_last_byte: bool
    """Its client writes the content before the point of no return."""

    def entry(self, timeout):
        options = self.options | {"timeout": timeout}
        return {"NAME": self.name, "BACKEND": self.backend, "OPTIONS": options}


def launch(name, script, children, webhook_port):
    if name == "smtp":
        options = {"host": "127.0.0.1", "port": _fork(children, partial(smtp.start, script))}
        return Service(name, smtp.BACKEND, options, smtp.STAGES, False, True)
    dialect = DIALECTS[name]
    port = _fork(children, partial(provider.start, script, dialect, webhook_port))
    options = dialect.options(f"http://127.0.0.1:{port}")
    return Service(name, dialect.backend, options, provider.STAGES, dialect.takes_keys, False)


def _fork(children, start):
    """Returns the port that `start` does."""
    port = RawValue("i", 0)

    def serve():
        port.value = start()
        while True:
            signal.pause()

    children.fork(serve)
    wait_until(lambda: port.value)
    return port.value
