"""Django refuses SQL on an event loop's thread, so a send from there is made on another."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.db import DEFAULT_DB_ALIAS, connections

from django_idemmail import request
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
    threads: Any = _NewThreads()
    sending = sync_to_async(send_and_disconnect, thread_sensitive=False, executor=threads)
    return threads.submit(contextvars.copy_context().run, asyncio.run, sending()).result()


class _NewThreads(Executor):
    """A `ThreadPoolExecutor` takes no work once the main thread has ended."""

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> "Future[T]":
        future: Future[T] = Future()

        def perform() -> None:
            try:
                future.set_result(work(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=perform, name="idemmail").start()
        return future
