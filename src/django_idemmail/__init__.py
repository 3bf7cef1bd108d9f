"""Django email that is safe to retry."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from django_idemmail.keys.running_task import task_scope
from django_idemmail.keys.scope import idempotency_scope

if TYPE_CHECKING:
    from django_idemmail.tracking.recording import record_event
    from django_idemmail.tracking.suppress import suppress, unsuppress

__all__ = ["idempotency_scope", "record_event", "suppress", "task_scope", "unsuppress"]

# These need the models, which Django loads only after it has imported this module.
_MODULES = {
    "record_event": "tracking.recording",
    "suppress": "tracking.suppress",
    "unsuppress": "tracking.suppress",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
