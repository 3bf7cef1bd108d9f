"""Who caused the mail that is being sent, as far as the current request tells."""

import hashlib
import threading
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from django.apps import apps
from django.conf import settings
from django.core.signals import request_finished, request_started
from django.db.models.signals import post_save
from django.http import parse_cookie

from django_idemmail import private


@dataclass(repr=False)
class _Request:
    cookies: str
    authorization: str
    thread: int
    new_password: str = ""
    over: bool = False


_in_context: ContextVar[_Request | None] = ContextVar("idemmail_request", default=None)
# Under ASGI, what a receiver sets in its context does not reach the view.
_by_handler: WeakKeyDictionary[Any, _Request] = WeakKeyDictionary()


def current_visitor() -> str:
    """A hash, or nothing for a sender who is nobody in particular."""
    if (request := _current()) is None:
        return ""
    cookies = parse_cookie(request.cookies)
    names = (settings.SESSION_COOKIE_NAME, settings.CSRF_COOKIE_NAME)
    marks = [
        *(cookies.get(name, "") for name in names),
        request.authorization,
        request.new_password,
    ]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:32] if any(marks) else ""


def in_request() -> bool:
    """Whether Django will look after this thread's connections when a request ends."""
    return (request := _current()) is not None and request.thread == threading.get_ident()


def watch_requests() -> None:
    request_started.connect(_started)
    request_finished.connect(_finished)
    if apps.is_installed("django.contrib.auth"):
        post_save.connect(_user_saved, sender=settings.AUTH_USER_MODEL)


def _handler() -> object:
    return private.asgi_request() or threading.current_thread()


def _current() -> _Request | None:
    found = (_in_context.get(), _by_handler.get(_handler()))
    return next((request for request in found if request and not request.over), None)


def _started(environ: Any = None, scope: Any = None, **kwargs: Any) -> None:
    def header(name: str) -> str:
        if environ:
            return str(environ.get(f"HTTP_{name.upper()}", ""))
        values = [value for key, value in (scope or {}).get("headers", ()) if key == name.encode()]
        return b"; ".join(values).decode("latin-1")

    request = _Request(header("cookie"), header("authorization"), threading.get_ident())
    _in_context.set(request)
    _by_handler[_handler()] = request


def _finished(**kwargs: Any) -> None:
    if request := _current():
        request.over, request.cookies, request.authorization = True, "", ""


def _user_saved(instance: Any, created: bool, **kwargs: Any) -> None:
    """Django gives a new session for a new password. Who logs in by token changes just as much."""
    if not created and private.is_changing_password(instance) and (request := _current()):
        request.new_password = instance.password
