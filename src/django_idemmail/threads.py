"""Work on a thread of its own. A `ThreadPoolExecutor` takes none once the main thread has ended."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from django.views.decorators.debug import sensitive_variables

T = TypeVar("T")


def start(work: Callable[[], T], *, daemon: bool | None = None) -> Future[T]:
    future: Future[T] = Future()

    @sensitive_variables()
    def perform() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=perform, name="idemmail", daemon=daemon).start()
    return future
