import copy
import logging
import smtplib
from dataclasses import replace
from functools import lru_cache
from typing import Any

from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends import smtp
from django.core.mail.backends.base import BaseEmailBackend

from django_idemmail.conf import Retry, config
from django_idemmail.exceptions import UnsupportedMessage, is_interruption
from django_idemmail.message.addresses import mailbox
from django_idemmail.message.rebuild import RebuiltMessage
from django_idemmail.transports import labels
from django_idemmail.transports.attempt import Attempt, Envelope, Outcome
from django_idemmail.transports.base import (
    BACKEND_METHODS,
    Supports,
    Transport,
    TransportBackend,
    overridden,
)
from django_idemmail.transports.errors import connection_outcome
from django_idemmail.transports.wrapped.call import Call, SMTPCall
from django_idemmail.transports.wrapped.provider_call import ProviderCall, uses_stock_client
from django_idemmail.transports.wrapped.providers import provider_of
from django_idemmail.transports.wrapped.watch import switch_off_boto_retries

logger = logging.getLogger("django_idemmail")


@lru_cache(maxsize=64)
def supports_of(backend_class: type) -> Supports:
    if issubclass(backend_class, Transport):
        if overridden(backend_class, *BACKEND_METHODS):  # It is wrapped, so that they run.
            return replace(backend_class.supports, any_attribute=True, threads=False)
        return backend_class.supports
    if provider := provider_of(backend_class):
        supports = provider.supports
        return supports if uses_stock_client(backend_class) else replace(supports, keys_for=0)
    # Django's own backends send what `message()` returns. Others may go by the fields.
    mime = any(
        cls is not BaseEmailBackend and cls.__module__.startswith("django.core.mail.backends.")
        for cls in backend_class.__mro__
    )
    dialect = "" if mime else f"{backend_class.__module__}.{backend_class.__qualname__}"
    return Supports(mime=mime, dialect=dialect, any_attribute=True)


class WrappedBackend(Transport):
    """Serves one run, on the calling thread."""

    def __init__(self, backend: Any, *, key_header: str = "", borrowed: bool = False) -> None:
        """A `borrowed` backend is open, and the caller of `send()` will close it."""
        self.backend, self._borrowed = backend, borrowed
        self.key_header = key_header
        self.supports = supports_of(type(backend)).with_key_header(key_header)  # type: ignore[arg-type]
        self._provider = provider_of(type(backend))
        self._open = False
        if self._provider:
            switch_off_boto_retries(backend)
        if isinstance(backend, smtp.EmailBackend) and backend.timeout is None:
            backend.timeout = config().timeout
        if isinstance(backend, TransportBackend):
            self.retry, backend.retry = backend.retry, Retry(retries=0)
            backend.wrapped = True

    def prepare(self, envelope: Envelope) -> None:
        content = envelope.content
        if content.sealed and content.origin is None and not self.supports.mime:
            raise UnsupportedMessage("This service cannot send a message that built its own MIME.")

    def open(self) -> bool | None:
        self._open = True
        try:
            return self.backend.open()
        except BaseException:
            self.close()
            raise

    def begin(self, envelope: Envelope) -> Attempt | Outcome:
        message = self._message(envelope)
        try:
            if not self._open:
                self.open()
        except Exception as error:
            if is_interruption(error):
                raise
            return connection_outcome(error)
        if isinstance(getattr(self.backend, "connection", None), smtplib.SMTP):
            return SMTPCall(self.backend, message, envelope, self.close)
        if envelope.is_partial:
            for name in ("to", "cc", "bcc"):
                left = [
                    one for one in getattr(message, name) if mailbox(one) in envelope.recipients
                ]
                setattr(message, name, left)
        if self._provider:
            return ProviderCall(self._provider, self.backend, message, envelope, self.close)
        return Call(self.backend, message, envelope, self.close)

    def _message(self, envelope: Envelope) -> Any:
        """A fresh one, since what the backend changes must not add up over the attempts."""
        content = envelope.content
        by_fields = content.origin is not None and not self.supports.mime
        message: Any = (
            copy.copy(content.origin)
            if by_fields
            else RebuiltMessage(content, repeatable=bool(self.supports.keys_for))
        )
        # Recipients may have been left out since the original was copied.
        if by_fields and list(map(str, message.recipients())) != content.recipients:
            vars(message).update(to=content.to, cc=content.cc, bcc=content.bcc)
        for name, value in vars(message).items():
            if name not in content.opaque:
                vars(message)[name] = _own_copy(value)
        if self.supports.metadata:
            labels.label_message(message, envelope, self.supports.dialect, self.backend)
        elif isinstance(self.backend, smtp.EmailBackend):
            message.extra_headers.update(labels.smtp_header(self.backend.host, envelope))
        if self.key_header and not envelope.has_header(self.key_header):
            message.extra_headers[self.key_header] = envelope.attempt_key()
        elif isinstance(self.backend, TransportBackend) and not self.supports.mime:
            # It reads the fields, and would take a rebuilt message for one with MIME of its own.
            fields, message = vars(message), message if by_fields else EmailMultiAlternatives()
            vars(message).update(fields, idempotency_key=envelope.key)
        return message

    def close(self) -> None:
        if not self._open or self._borrowed:
            return
        self._open = False
        try:
            self.backend.close()
        except Exception as error:
            if is_interruption(error):
                raise
            logger.warning("%s could not be closed: %s", type(self.backend), type(error))


def _own_copy(value: Any) -> Any:
    if type(value) is dict:
        return {name: _own_copy(member) for name, member in value.items()}
    return list(map(_own_copy, value)) if type(value) is list else value
