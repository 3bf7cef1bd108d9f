import copy
import smtplib
import socket
import ssl
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import django
from django.core.mail import EmailMessage
from django.core.mail.backends import smtp

from django_idemmail import private
from django_idemmail.conf import config, duration_option
from django_idemmail.transports import labels
from django_idemmail.transports.attempt import Attempt, Envelope, HeadStart, Outcome
from django_idemmail.transports.base import Supports, TransportBackend, overridden
from django_idemmail.transports.smtp import beginnings, pool
from django_idemmail.transports.smtp.transaction import Transaction


class EmailBackend(TransportBackend, smtp.EmailBackend):
    """Django's SMTP backend, with kept connections, PIPELINING and retries."""

    supports = Supports(mime=True, threads=True, head_starts=True)
    _opened = False
    _given_context: ssl.SSLContext | None = None
    _own_connection: smtplib.SMTP | None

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
        tls = (self.use_tls, self.use_ssl, self.ssl_keyfile, self.ssl_certfile, self._given_context)
        return type(self), self.host, self.port, self.username, self.password, tls

    @property
    def _timeout(self) -> float:
        return self.timeout or config().timeout

    @property
    def ssl_context(self) -> ssl.SSLContext:
        return self._given_context or vars(self).get("ssl_context") or super().ssl_context

    @ssl_context.setter
    def ssl_context(self, context: ssl.SSLContext) -> None:
        """Its connections must not serve a backend that trusts other servers."""
        self._given_context = context

    @property
    def connection(self) -> smtplib.SMTP | None:
        """Whoever asks for it after `open()` has it to themselves, until `close()`."""
        if self._opened and self._own_connection is None:
            self._own_connection = (pool.take(self._account) or self._connect()).connection
        return self._own_connection

    @connection.setter
    def connection(self, connection: smtplib.SMTP | None) -> None:
        self._own_connection = connection

    @property
    def _works_as_djangos(self) -> bool:
        """Other people's code expects a connection of its own, and one call for each email."""
        customised = overridden(type(self), "open", "close", *private.SMTP_STEPS)
        return bool(self.wrapped or customised or self._own_connection)

    def send_messages(self, email_messages: Iterable[EmailMessage]) -> int:
        if self._works_as_djangos:
            return smtp.EmailBackend.send_messages(self, email_messages)  # type: ignore[arg-type]
        return super().send_messages(email_messages)

    def open(self) -> bool | None:
        """Have a connection ready, and so learn whether the server takes our credentials."""
        if self._works_as_djangos:
            return smtp.EmailBackend.open(self)
        if self._opened:
            return False
        try:
            pool.keep(pool.take(self._account) or self._connect())
        except OSError:
            if not self.fail_silently:
                raise
            return None
        self._opened = True
        return True

    def close(self) -> None:
        self._opened = False
        smtp.EmailBackend.close(self)

    def prepare(self, envelope: Envelope) -> None:
        if not envelope.is_light:
            self._mime(envelope)

    def _mime(self, envelope: Envelope) -> bytes:
        mime = envelope.mime(repeatable=bool(self.key_header))
        if self.key_header and not envelope.has_header(self.key_header):
            mime = f"{self.key_header}: {envelope.attempt_key()}\r\n".encode() + mime
        for name, value in labels.smtp_header(self.host, envelope).items():
            mime = f"{name}: {value}\r\n".encode() + mime
        return mime

    def begin(self, envelope: Envelope) -> Attempt | Outcome:
        transaction, kept = self._transaction(envelope), pool.take(self._account)
        return beginnings.on(kept, transaction, self._connect)

    def head_start(self, envelope: Envelope, behind: Attempt | None = None) -> HeadStart | None:
        transaction = self._transaction(envelope)
        if isinstance(behind, Transaction):
            return beginnings.Follower.behind(behind, transaction, self._connect)
        if kept := pool.take(self._account):
            return beginnings.Announced(kept, transaction, self._connect)
        return beginnings.Connecting(transaction, self._connect)

    def _transaction(self, envelope: Envelope) -> Callable[[pool.Session], Transaction]:
        return partial(Transaction, envelope, partial(self._mime, envelope), self._timeout)

    def _connect(self) -> pool.Session:
        # Django's open() does TLS and AUTH. It keeps its state on the backend, hence the copy.
        opener: Any = copy.copy(self)
        opener.fail_silently, opener.timeout = False, self._timeout
        vars(opener).update(_opened=False, _own_connection=None)
        if self.use_tls or self.use_ssl:
            opener.ssl_context = self.ssl_context  # Loading the trust store is slow: do it once.
        try:
            smtp.EmailBackend.open(opener)
            connection: smtplib.SMTP = opener.connection
            connection.ehlo_or_helo_if_needed()
            opener.connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except BaseException:
            if half_open := private.half_open_connection(opener):
                half_open.close()
            raise
        return pool.Session(connection, self._account, self.keep_alive)
