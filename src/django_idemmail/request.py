"""The request that the calling code serves, as Django's signals tell. It takes no middleware."""

import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from django.apps import apps
from django.conf import settings
from django.core.signals import request_finished, request_started
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models.signals import post_save

from django_idemmail import private


@dataclass(repr=False)
class Request:
    cookies: str
    authorization: str
    thread: int
    connection: Any
    new_password: str = ""
    """The hash of a password that it has changed."""
    afterwards: dict[Callable[[list[Any]], None], list[Any]] = field(default_factory=dict)
    over: bool = False


_in_context: ContextVar[Request | None] = ContextVar("idemmail_request", default=None)
# Under ASGI, what a receiver sets in its context does not reach the view.
_by_handler: WeakKeyDictionary[Any, Request] = WeakKeyDictionary()
# On Django 5.2, `AsyncClient` starts, serves and ends a request on threads that share nothing.
_ASYNC_CLIENT = type("AsyncClient", (), {})


def current() -> Request | None:
    if (request := _in_context.get()) is None or request.over:
        request = _by_handler.get(_handler())
    if request is None or request.over:
        request = _by_handler.get(_ASYNC_CLIENT)
    return None if request is None or request.over else request


def owns_this_thread() -> bool:
    """Whether Django will look after this thread's connections when a request ends."""
    return (request := current()) is not None and request.thread == threading.get_ident()


def connection() -> Any:
    """That of the request's own thread, where middleware chooses a tenant for async views too."""
    return (request := current()) and request.connection


def after_response(work: Callable[[list[Any]], None], items: Sequence[Any]) -> None:
    """Call `work` once, with all of a request's items for it. Outside one, call it now."""
    if request := current():
        request.afterwards.setdefault(work, []).extend(items)
    else:
        work(list(items))


def watch() -> None:
    request_started.connect(_started)
    request_finished.connect(_finished)
    if apps.is_installed("django.contrib.auth"):
        post_save.connect(_user_saved, sender=settings.AUTH_USER_MODEL)


def _handler() -> object:
    return private.asgi_request() or threading.current_thread()


def _started(sender: Any, environ: Any = None, scope: Any = None, **kwargs: Any) -> None:
    def header(name: str) -> str:
        if environ:
            return str(environ.get(f"HTTP_{name.upper()}", ""))
        values = [value for key, value in (scope or {}).get("headers", ()) if key == name.encode()]
        return b"; ".join(values).decode("latin-1")

    own = connections[DEFAULT_DB_ALIAS]
    request = Request(header("cookie"), header("authorization"), threading.get_ident(), own)
    _in_context.set(request)
    in_test = scope and getattr(sender, "__module__", "") == "django.test.client"
    _by_handler[_ASYNC_CLIENT if in_test else _handler()] = request


def _finished(**kwargs: Any) -> None:
    if request := current():
        request.over, request.cookies, request.authorization = True, "", ""
        request.connection = None
        while request.afterwards:
            work, items = request.afterwards.popitem()
            work(items)


def _user_saved(instance: Any, created: bool, **kwargs: Any) -> None:
    if not created and private.is_changing_password(instance) and (request := current()):
        request.new_password = instance.password
