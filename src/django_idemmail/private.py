"""Every name of Django's that this package uses and Django does not document.

`tests/test_private_names.py` fails when one of them changes.
"""

from typing import Any

from asgiref.sync import SyncToAsync, async_to_sync
from django.core.mail import EmailMultiAlternatives

IGNORED_OPTIONS = "_ignore_unknown_kwargs"
"""The argument by which Django 6.1 names the options that a backend may ignore."""
MIME_BUILDERS = [
    name
    for name in dir(EmailMultiAlternatives)
    if name == "message" or name.startswith(("_add_", "_create_", "_set_", "_idna_"))
]
"""The methods by which a subclass of `EmailMessage` can change its MIME."""
SMTP_STEPS = ("_send", "prep_address")
"""The methods by which a subclass of Django's SMTP backend can change what it sends."""


def atomic_blocks(connection: Any) -> list[bool]:
    """For each open `atomic()`, outermost first, whether it is the one around a test case."""
    return [block._from_testcase for block in connection.atomic_blocks]


def commit_hooks(connection: Any) -> int:
    return len(connection.run_on_commit)


def put_last_commit_hook_first(connection: Any) -> None:
    """Once a hook has raised, Django drops those behind it."""
    connection.run_on_commit.insert(0, connection.run_on_commit.pop())


def receivers(signal: Any, sender: Any) -> list[Any]:
    """In the order in which `send()` calls them, each as a plain function."""
    plain, coroutines = signal._live_receivers(sender)
    return [*plain, *map(async_to_sync, coroutines)]


def half_open_connection(smtp_backend: Any) -> Any:
    """What a failed `open()` left behind."""
    return smtp_backend.connection or getattr(smtp_backend, "_partial_connection", None)


def is_changing_password(user: Any) -> bool:
    """True from `set_password()` until `save()` returns."""
    return getattr(user, "_password", None) is not None


def asgi_request() -> object | None:
    """An object that all the tasks and threads of one ASGI request share."""
    return SyncToAsync.thread_sensitive_context.get(None)
