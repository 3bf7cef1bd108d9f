import copy
import smtplib
import socket
from typing import Any

import django
from django.core.mail.backends import smtp

from django_idemmail.conf import config
from django_idemmail.transports.base import Transport
from django_idemmail.transports.envelope import Envelope
from django_idemmail.transports.errors import connection_verdict
from django_idemmail.transports.outcome import Outcome, Verdict
from django_idemmail.transports.smtp import pool
from django_idemmail.transports.smtp.transaction import Transaction


class EmailBackend(Transport, smtp.EmailBackend):
    """Django's SMTP backend, with kept connections, PIPELINING and retries."""

    carries_mime = True

    def __init__(self, **options: Any) -> None:
        if django.VERSION >= (6, 1):
            options.setdefault("alias", None)  # Without it, Django warns of direct construction.
        super().__init__(**options)

    @property
    def _account(self) -> tuple[object, ...]:
        tls = (self.use_tls, self.use_ssl, self.ssl_keyfile, self.ssl_certfile)
        return type(self), self.host, self.port, self.username, self.password, tls

    @property
    def _timeout(self) -> float:
        return self.timeout or config().timeout

    def open(self) -> bool | None:
        """Have a connection ready, and so learn whether the server takes our credentials."""
        try:
            kept = pool.take(self._account)
            pool.keep(self._account, kept or self._connect())
        except OSError:
            if not self.fail_silently:
                raise
            return None
        return kept is None

    def prepare(self, envelope: Envelope) -> None:
        envelope.mime()

    def transmit(self, envelope: Envelope) -> Outcome:
        if kept := pool.take(self._account):
            transaction, outcome = self._transact(kept, envelope)
            if transaction.sender_accepted:
                return outcome
        try:
            connection = self._connect()
        except (OSError, UnicodeError) as error:
            return Outcome(connection_verdict(error), error)
        return self._transact(connection, envelope)[1]

    def _transact(
        self, connection: smtplib.SMTP, envelope: Envelope
    ) -> tuple[Transaction, Outcome]:
        transaction = Transaction(connection, self._timeout)
        try:
            outcome = transaction.run(
                envelope.content.sender(), envelope.recipients, envelope.mime()
            )
        except UnicodeEncodeError as error:  # An envelope address; nothing of the content has gone.
            connection.close()
            outcome = Outcome(Verdict.REJECTED, error)
        except BaseException:
            connection.close()
            raise
        if connection.sock:
            pool.keep(self._account, connection)
        return transaction, outcome

    def _connect(self) -> smtplib.SMTP:
        # Django's open() does TLS and AUTH. It keeps its state on the backend, hence the copy.
        opener: Any = copy.copy(self)
        opener.fail_silently, opener.timeout = False, self._timeout
        if self.use_tls or self.use_ssl:
            opener.ssl_context = self.ssl_context  # Loading the trust store is slow: do it once.
        try:
            smtp.EmailBackend.open(opener)
            connection: smtplib.SMTP = opener.connection
            connection.ehlo_or_helo_if_needed()
            opener.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except BaseException:
            if partial := opener.connection or getattr(opener, "_partial_connection", None):
                partial.close()
            raise
        return connection
