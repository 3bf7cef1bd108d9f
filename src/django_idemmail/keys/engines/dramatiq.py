from typing import Any

import dramatiq
from dramatiq.middleware import Middleware, default_middleware

from django_idemmail.keys.running_task import finished, started


class TaskKeys(Middleware):
    def before_process_message(self, broker: Any, message: Any) -> None:
        started(_identify(message), eager=False)

    def after_process_message(self, broker: Any, message: Any, **outcome: Any) -> None:
        finished(_identify(message))

    def after_skip_message(self, broker: Any, message: Any) -> None:
        finished(_identify(message))


def watch() -> None:
    if TaskKeys not in default_middleware:  # For a broker that is made after Django's set-up.
        default_middleware.append(TaskKeys)
    broker = dramatiq.broker.global_broker  # get_broker() would make one.
    if broker and not any(isinstance(one, TaskKeys) for one in broker.middleware):
        broker.add_middleware(TaskKeys())


def _identify(message: Any) -> str:
    """A caller may reuse an id, but a new message has a new time."""
    return f"dramatiq:{message.message_id}:{message.message_timestamp}"
