"""For a project's own tests, where Django replaces every mail backend with locmem."""

from collections import deque
from collections.abc import Sequence
from smtplib import SMTPRecipientsRefused
from typing import Any

from django.conf import settings
from django.core import mail
from django.core.mail.backends import locmem
from django.test.utils import TestContextDecorator, override_settings

from django_idemmail.delivery.service import configured_mailers
from django_idemmail.delivery.services import configured_route

_BACKEND = "django_idemmail.backends.EmailBackend"


class OutboxBackend(locmem.EmailBackend):
    """Django's locmem backend, with faults to order."""

    def __init__(self, *, faults: deque[str], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.faults = faults

    def send_messages(self, messages: Sequence[mail.EmailMessage]) -> int:
        fault = self.faults.popleft() if self.faults else None
        if fault == "refusal":
            reply = (550, b"Refused by the test.")  # For the recipients, so no backup is asked.
            raise SMTPRecipientsRefused(dict.fromkeys(messages[0].recipients(), reply))
        count = super().send_messages(messages)
        if fault == "lost reply":
            raise TimeoutError("The test lost the reply.")
        return count


class idempotent_outbox(TestContextDecorator):
    """Send through the key rules into `mail.outbox`; no real service is reached.

    A context manager, or a decorator for a test or a `TestCase`. Keyword arguments override
    `IDEMMAIL` settings. The test needs database access.
    """

    def __init__(self, **overrides: Any) -> None:
        super().__init__()
        self._overrides = overrides
        self._faults: deque[str] = deque()

    def refuse_next(self) -> None:
        """The next email is not accepted: `DeliveryFailed`, and its key is freed."""
        self._faults.append("refusal")

    def lose_next_reply(self) -> None:
        """The next email arrives, but the sender cannot tell: `DeliveryUnknown`."""
        self._faults.append("lost reply")

    def enable(self) -> "idempotent_outbox":
        self._faults.clear()
        outbox = {"BACKEND": f"{__name__}.OutboxBackend", "OPTIONS": {"faults": self._faults}}
        # It also goes by the names of the project's services, which `send_through` may ask for.
        names = dict.fromkeys(["outbox", *(one.name for one in configured_route("").services)])
        services = [{"NAME": name, **outbox} for name in names]
        own = {**getattr(settings, "IDEMMAIL", {}), "SERVICES": services, "DELIVERY": "inline"}
        door: dict[str, Any] = {"EMAIL_BACKEND": _BACKEND}
        if (mailers := configured_mailers()) is not None:
            door = {"MAILERS": {alias: {"BACKEND": _BACKEND} for alias in mailers}}
        self._settings = override_settings(IDEMMAIL=own | self._overrides, **door)
        self._settings.enable()
        return self

    def disable(self) -> None:
        self._settings.disable()
