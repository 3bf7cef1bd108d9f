from functools import partial
from typing import Any
from uuid import uuid4

from django_idemmail.keys.running_task import finished, started

# By their names, as older releases lack some of the constants.
_BEFORE_A_RUN = ("enqueued", "scheduled")
_NEVER_RETRIED = ("complete", "revoked", "expired")


def watch(huey: Any = None) -> None:
    """Give task keys in this Huey instance. That of `huey.contrib.djhuey` has them already."""
    if huey is None:
        from huey.contrib.djhuey import HUEY

        huey = HUEY
    # Signals, because the `post_execute` hooks are skipped for a canceled or interrupted task.
    huey.signal()(partial(_signalled, huey))


def _signalled(huey: Any, signal: str, task: Any, *args: Any) -> None:
    name = f"idemmail:{task.id}"
    if signal == "executing":
        started(name, eager=huey.immediate, identify=partial(_identify, huey, name))
    elif signal not in _BEFORE_A_RUN:
        finished(name)
        if signal in _NEVER_RETRIED or not (task.retries or signal == "interrupted"):
            huey.delete(name)


def _identify(huey: Any, name: str) -> str | None:
    """Callers reuse ids, so a mark in Huey's own store tells a retry from the next task."""
    huey.put_if_empty(name, uuid4().hex)
    mark = huey.get(name, peek=True)
    return f"huey:{name.partition(':')[2]}:{mark}" if mark else None
