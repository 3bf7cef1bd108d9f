import copy
import smtplib
import socket
from collections.abc import Iterable
from typing import Any

import django
from django.core.mail import EmailMessage
from django.core.mail.backends import smtp

from django_idemmail import private
from django_idemmail.conf import config, duration_option
from django_idemmail.transports.attempt import Attempt, Envelope, Outcome
from django_idemmail.transports.base import Supports, TransportBackend, overridden
from django_idemmail.transports.errors import connection_outcome
from django_idemmail.transports.smtp import pool
from django_idemmail.transports.smtp.transaction import Transaction


class EmailBackend(TransportBackend, smtp.EmailBackend):
    """Django's SMTP backend, with kept connections, PIPELINING and retries."""

    supports = Supports(mime=True, threads=True)

    def __init__(
        self, *, keep_alive: Any = pool.IDLE_LIMIT, key_header: str = "", **options: Any
    ) -> None:
        if django.VERSION >= (6, 1):
            options.setdefault("alias", None)  # Without it, Django warns of direct construction.
        super().__init__(**options)
        self.keep_alive = duration_option("The option 'keep_alive'", keep_alive, may_be_zero=True)
        self.key_header = key_header
        self.supports = self.supports.with_key_header(key_header)
        if self.timeout is not None:
            self.timeout = duration_option("EMAIL_TIMEOUT, or the option 'timeout',", self.timeout)

    @property
    def _account(self) -> tuple[object, ...]:
        tls = (self.use_tls, self.use_ssl, self.ssl_keyfile, self.ssl_certfile)
        return type(self), self.host, self.port, self.username, self.password, tls

    @property
    def _timeout(self) -> float:
        return self.timeout or config().timeout

    @property
    def _works_as_djangos(self) -> bool:
        """A subclass's methods expect a connection of their own, and one call for each email."""
        return self.wrapped or bool(
            overridden(type(self), "open", "close", "_send", "prep_address")
        )

    def send_messages(self, email_messages: Iterable[EmailMessage]) -> int:
        if self._works_as_djangos:
            return smtp.EmailBackend.send_messages(self, email_messages)  # type: ignore[arg-type]
        return super().send_messages(email_messages)

    def close(self) -> None:
        smtp.EmailBackend.close(self)

    def open(self) -> bool | None:
        """Have a connection ready, and so learn whether the server takes our credentials."""
        if self._works_as_djangos:
            return smtp.EmailBackend.open(self)
        try:
            kept = pool.take(self._account)
            pool.keep(kept or self._connect())
        except OSError:
            if not self.fail_silently:
                raise
            return None
        return kept is None

    def prepare(self, envelope: Envelope) -> None:
        envelope.mime()

    def begin(self, envelope: Envelope) -> Attempt | Outcome:
        mime = envelope.mime()
        if self.key_header and not envelope.has_header(self.key_header):
            mime = f"{self.key_header}: {envelope.attempt_key()}\r\n".encode() + mime
        if kept := pool.take(self._account):
            transaction = Transaction(kept, envelope, self._timeout)
            refusal = transaction.begin(mime)
            if refusal is None or refusal.timed_out or transaction.sender_accepted:
                return refusal or transaction
        try:
            transaction = Transaction(self._connect(), envelope, self._timeout)
        except (OSError, UnicodeError) as error:
            return connection_outcome(error)
        return transaction.begin(mime) or transaction

    def _connect(self) -> pool.Session:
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
            if partial := private.half_open_connection(opener):
                partial.close()
            raise
        return pool.Session(connection, self._account, self.keep_alive)
