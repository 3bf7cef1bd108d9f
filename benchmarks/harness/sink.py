"""An SMTP server in a process of its own, which counts what arrives and keeps none of it."""

import multiprocessing
import os
import signal
import ssl
from collections import Counter, deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from django.conf import settings

from example_project.smtp_server import SMTPServer

LOGIN = ("shop", "not a secret")


@dataclass
class Tally:
    copies: Counter = field(default_factory=Counter)
    """By first recipient, so give each email its own."""
    connections: int = 0

    def append(self, received):
        self.copies[received.recipients[0]] += 1


class Sink:
    """Offers PIPELINING, and waits `latency` seconds in each round trip."""

    def __init__(self, latency=0.0, *, tls=False):
        """With `tls` it asks for STARTTLS and a login."""
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        arguments = (theirs, latency, _issue_certificate() if tls else None)
        self._process = context.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self.options = {"host": "127.0.0.1", "port": self._pipe.recv()}
        """For an SMTP backend."""
        if tls:
            self.options |= {"use_tls": True, "username": LOGIN[0], "password": LOGIN[1]}

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._process.kill()
        self._process.join()

    def take(self):
        """The `Tally` since the last one."""
        return self._ask(_take)

    def fail(self, stage, reply=None, *, kill=None, **options):
        """As `SMTPServer.fail()`. The process `kill` dies before the reply is sent."""
        self._ask(_fail, stage, reply, kill, options)

    @contextmanager
    def expecting(self, count):
        """Void a measurement unless just so many emails arrive, each once."""
        self.take()
        yield
        copies = self.take().copies
        if not len(copies) == copies.total() == count:
            raise AssertionError(f"Of {count} emails, {len(copies)} came, {copies.total()} times.")

    def _ask(self, function, *arguments):
        self._pipe.send((function, arguments))
        return self._pipe.recv()


def _issue_certificate():
    import trustme  # Only the suites that use TLS need it.

    authority = trustme.CA()
    trusted, own = settings.SCRATCH / "authority.pem", settings.SCRATCH / "sink.pem"
    authority.cert_pem.write_to_path(trusted)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    os.environ["SSL_CERT_FILE"] = str(trusted)
    return own


def _serve(pipe, latency, certificate):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    server = SMTPServer(latency=latency)
    if certificate:
        server.tls, server.login = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), LOGIN
        server.tls.load_cert_chain(certificate)
    server.received, server.commands = Tally(), deque(maxlen=0)
    with server, suppress(EOFError):
        pipe.send(server.port)
        while True:
            function, arguments = pipe.recv()
            pipe.send(function(server, *arguments))


def _take(server):
    tally, server.received = server.received, Tally()
    tally.connections, server.connections = server.connections, 0
    return tally


def _fail(server, stage, reply, kill, options):
    server.fail(stage, reply, before=kill and (lambda: os.kill(kill, signal.SIGKILL)), **options)
