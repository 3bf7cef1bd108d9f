"""Django email that is safe to retry."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_idemmail.keys.running_task import task_scope
from django_idemmail.keys.scope import idempotency_scope
from django_idemmail.options import FOREVER, send_options

if TYPE_CHECKING:
    from django_idemmail.shortcuts import asend, cancel, lookup, release_key, resend
    from django_idemmail.tracking.recording import record_event
    from django_idemmail.tracking.suppress import suppress, unsuppress

__all__ = [
    "FOREVER",
    "asend",
    "cancel",
    "idempotency_scope",
    "lookup",
    "record_event",
    "release_key",
    "resend",
    "send_options",
    "suppress",
    "task_scope",
    "unsuppress",
]

# These need the models, which Django loads only after it has imported this module.
_MODULES = {
    **dict.fromkeys(("asend", "cancel", "lookup", "release_key", "resend"), "shortcuts"),
    "record_event": "tracking.recording",
    "suppress": "tracking.suppress",
    "unsuppress": "tracking.suppress",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
