"""Django refuses SQL on an event loop's thread, so a send from there is made on another."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db import DEFAULT_DB_ALIAS, connections

from django_idemmail import request, threads
from django_idemmail.database import tenants

T = TypeVar("T")


def is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def call_elsewhere(send: Callable[[], T]) -> T:
    """It blocks the loop, as Django's backend does."""

    def send_and_disconnect() -> T:
        try:
            with tenants.using(connections[DEFAULT_DB_ALIAS], tenants.of(request.connection())):
                return send()
        finally:
            connections.close_all()

    # Only this carries asgiref's `Local`s along: the active language, or a router's tenant.
    executor: Any = _NewThreads()
    sending = sync_to_async(send_and_disconnect, thread_sensitive=False, executor=executor)
    return threads.start(partial(contextvars.copy_context().run, asyncio.run, sending())).result()


class _NewThreads(Executor):
    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return threads.start(partial(work, *args, **kwargs))
