import asyncio
import contextvars
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import connections
from django.views.decorators.debug import sensitive_variables

from django_idemmail import private
from django_idemmail.exceptions import raise_first


class EmailBackend(BaseEmailBackend):
    """Sends each email once per key, through the configured services. Takes SMTP options."""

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

    @sensitive_variables()
    def send_messages(self, email_messages: Iterable[EmailMessage]) -> int:
        # A backend may be built before the app registry is ready, so models are imported late.
        from django_idemmail.accept.batch import Batch
        from django_idemmail.accept.error_mail import called_by_error_handler
        from django_idemmail.delivery.services import route_for

        messages = list(email_messages or ())
        if not messages:
            return 0
        mailer = "" if self.alias in (None, "default") else str(self.alias)
        on_event_loop = _in_event_loop()
        batch = Batch(
            route_for(mailer).with_options(self._options),
            from_error_handler=called_by_error_handler(),
            on_event_loop=on_event_loop,
        )
        if on_event_loop:
            _off_the_event_loop(partial(batch.send, messages))
        else:
            batch.send(messages)
        raise_first(batch.errors, fail_silently=self.fail_silently)
        return batch.sent


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _off_the_event_loop(send: Callable[[], None]) -> None:
    """Django refuses SQL on an event loop's thread. The call blocks, as Django's backend does."""

    def send_and_disconnect() -> None:
        try:
            send()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1, "idemmail") as thread:
        thread.submit(contextvars.copy_context().run, send_and_disconnect).result()
