import inspect
import threading
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from typing import Any, Self

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.views.decorators.debug import sensitive_variables

from django_idemmail import private
from django_idemmail.conf import config
from django_idemmail.delivery.services import Route, current_route, delivery_mode
from django_idemmail.exceptions import raise_first

_OWN_ATTRIBUTES = ("alias", "fail_silently")


class EmailBackend(BaseEmailBackend):
    """Sends each email once per key, through the configured services.

    It takes the first service's options, and has that service's attributes.
    """

    delivers_through_services = True
    """Marks this class and its subclasses as unfit to be a service."""

    def __init__(
        self, fail_silently: bool = False, *, alias: str | None = None, **options: Any
    ) -> None:
        options.pop(private.IGNORED_OPTIONS, None)
        super().__init__()
        self.alias = alias
        self.fail_silently = fail_silently
        self._options = options
        self._opened = False
        self._open_backend: Any = None
        """The first service's, once the caller has asked for its raw connection."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name not in _OWN_ATTRIBUTES:
            value = getattr(self._route().services[0].build(), name, self)
            if name == "ssl_context" and value is not self:  # What is changed in it must count.
                self.ssl_context = value
            if value is not self and not inspect.ismethod(value):
                return value
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _route(self) -> Route:
        alias = "" if self.alias in (None, "default") else str(self.alias)
        route = current_route(alias).with_options(self._options)
        if self._open_backend:
            return route.only(open_backend=self._open_backend)
        assigned = {
            name: value
            for name, value in vars(self).items()
            if not (name.startswith("_") or name in _OWN_ATTRIBUTES or hasattr(type(self), name))
        }
        first = route.services[0].build() if assigned else None
        changed = {
            name: value for name, value in assigned.items() if getattr(first, name, value) != value
        }
        return route.only(attributes=changed) if changed else route

    def open(self) -> bool | None:
        """Reach the first service, and raise what its own backend would."""
        if self._opened:
            return False
        backend = self._route().services[0].build()
        if getattr(backend, "timeout", 0) is None:
            backend.timeout = config().timeout
        try:
            backend.open()
        except OSError:
            if not self.fail_silently:
                raise
            return None
        finally:
            with suppress(OSError):
                backend.close()  # Our SMTP transport keeps the connection for the next send.
        self._opened = True
        return True

    def close(self) -> None:
        backend, self._open_backend, self._opened = self._open_backend, None, False
        if backend:
            backend.close()

    def __enter__(self) -> Self:
        # An outage must not fail the block if its mail can wait, or go another way.
        if delivery_mode() != "inline" or len(self._route().services) > 1:
            return self
        return super().__enter__()

    @property
    def connection(self) -> Any:
        """The first service's own, after `open()`. Mail then goes through it, until `close()`."""
        if self._opened and not self._open_backend:
            backend = self._route().services[0].build()
            if hasattr(backend, "connection"):
                backend.open()
                self._use(backend)
        return self._open_backend and self._open_backend.connection

    @connection.setter
    def connection(self, connection: Any) -> None:
        self._open_backend, self._opened = None, False
        if connection is not None:
            backend = self._route().services[0].build()
            backend.connection = connection
            self._use(backend)

    def _use(self, backend: Any) -> None:
        # Made only now: a lock cannot be copied, and messages are copied with their connection.
        self._open_backend, self._opened, self._lock = backend, True, threading.RLock()

    @sensitive_variables()
    def send_messages(self, email_messages: Iterable[EmailMessage]) -> int:
        # A backend may be built before the app registry is ready, so models are imported late.
        from django_idemmail.accept import event_loop
        from django_idemmail.accept.batch import Batch
        from django_idemmail.accept.error_mail import called_by_error_handler

        messages = list(email_messages or ())
        if not messages:
            return 0
        on_event_loop, from_error_handler = event_loop.is_running(), called_by_error_handler()

        @sensitive_variables()
        def send() -> Batch:
            batch = Batch(
                self._route(), from_error_handler=from_error_handler, on_event_loop=on_event_loop
            )
            batch.send(messages)
            return batch

        with self._lock if self._open_backend else nullcontext():
            batch = event_loop.call_elsewhere(send) if on_event_loop else send()
        raise_first(batch.errors, fail_silently=self.fail_silently)
        return batch.sent
