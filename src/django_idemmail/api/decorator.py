"""`idempotent`: the key store's rules, for a project's own DRF views."""

import functools
import hashlib
import json
import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar, overload
from uuid import UUID

from django.db import Error
from django.http import HttpResponse
from rest_framework.exceptions import APIException
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request

from django_idemmail.api import hashing, wire
from django_idemmail.api.view_key import ViewKey
from django_idemmail.database import Database
from django_idemmail.exceptions import (
    ConfigurationError,
    IdempotencyInProgress,
    InvalidIdempotencyKey,
)
from django_idemmail.keys import explicit
from django_idemmail.keys.derive import Key
from django_idemmail.models import KeyKind

logger = logging.getLogger("django_idemmail")

View = TypeVar("View", bound=Callable[..., Any])
ScopeFunction = Callable[[Request], object]

# Nothing else tells anonymous clients apart, so a key like "1" would fetch a stranger's response.
SHORTEST_ANONYMOUS_KEY = 32
# A string of RFC 8941, as the IETF's draft has it.
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')
_MISPLACED = "@idempotent goes on a method of a DRF view, or on a function below @api_view."


class InvalidKey(APIException):
    status_code, default_code = 400, "invalid_idempotency_key"


class KeyConflict(APIException):
    status_code, default_code = 409, "idempotency_conflict"
    default_detail = "This Idempotency-Key was used for a different request."


class KeyInProgress(APIException):
    status_code, default_code, wait = 409, "idempotency_in_progress", 1
    default_detail = "A request with this Idempotency-Key is still running. Try again shortly."


class StoreUnavailable(APIException):
    status_code, default_code, wait = 503, "idempotency_unavailable", 1
    default_detail = "The request was not processed. Try again later with the same key."


@overload
def idempotent(view: View, /) -> View: ...
@overload
def idempotent(
    *, required: bool = False, scope: ScopeFunction | None = None
) -> Callable[[View], View]: ...
def idempotent(
    view: Any = None, /, *, required: bool = False, scope: ScopeFunction | None = None
) -> Any:
    """Run a view once for each user and `Idempotency-Key`, and replay its response.

    `required` refuses a request without a key. `scope(request)` says whose key it is, where
    that is not `request.user`.
    """
    if view is None:
        return functools.partial(idempotent, required=required, scope=scope)
    if isinstance(view, type) or hasattr(view, "cls") or not callable(view):
        raise TypeError(_MISPLACED)

    @functools.wraps(view)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        request = next((arg for arg in args[:2] if isinstance(arg, Request)), None)
        if request is None:
            raise TypeError(_MISPLACED)
        http = request._request
        header = wire.key_header(http)
        if http.method in SAFE_METHODS or (header is None and not required):
            return view(*args, **kwargs)
        return _once(request, _key(request, header, scope), lambda: view(*args, **kwargs))

    return wrapper


def _key(request: Request, header: str | None, scope: ScopeFunction | None) -> Key:
    if header is None:
        raise InvalidKey("This request needs an Idempotency-Key header.")
    try:
        text = explicit.validate(_unquoted(header))
    except InvalidIdempotencyKey as error:
        raise InvalidKey(str(error)) from None
    owner = _owner(request, scope)
    if not owner and len(text) < SHORTEST_ANONYMOUS_KEY:
        raise InvalidKey(
            f"Without a login, an idempotency key needs at least {SHORTEST_ANONYMOUS_KEY} "
            "random characters. Use a UUID."
        )
    word = text.replace(" ", "\n")  # So that no part of a key can pass for its owner.
    digest = hashlib.sha256(f"view {word} {owner}".encode(errors="surrogatepass")).digest()
    return Key(UUID(bytes=digest[:16], version=5), KeyKind.EXPLICIT, text)


def _unquoted(header: str) -> str:
    if not header.startswith('"'):
        return header
    if not (quoted := _QUOTED.fullmatch(header)):
        raise InvalidKey('A quoted key is one string, with a backslash before each " and \\ in it.')
    return re.sub(r"\\(.)", r"\1", quoted[1])


def _owner(request: Request, scope: ScopeFunction | None) -> str:
    owner = scope(request) if scope else request.user
    if owner in (None, "") or getattr(owner, "is_anonymous", False):
        return ""
    if isinstance(owner, str | int):
        return f"scope:{owner}"
    return _identity(owner)


def _identity(owner: Any) -> str:
    # `__class__` sees through a lazy user. An object's text may well be the same for two.
    name, identity = owner.__class__.__qualname__, getattr(owner, "pk", owner)
    if isinstance(owner, tuple | list) and any(hasattr(one, "pk") for one in owner):
        identity = [_identity(one) if hasattr(one, "pk") else one for one in owner]
    # All unsaved rows would share their responses, and a memory address is soon someone else's.
    if identity is None or " object at 0x" in str(identity):
        raise ConfigurationError(
            f"@idempotent cannot tell one {name} from another, as it has no `pk`. "
            "Give it `scope=`, a function of the request that returns the caller's id."
        )
    return f"{name}:{identity}"


def _pack(response: Any) -> bytes:
    if response.streaming:  # It can be read once, and that is the client's turn.
        return b""
    headers = {name: value for name, value in response.items() if name.lower() != "set-cookie"}
    return b"%s\n%s" % (json.dumps([response.status_code, headers]).encode(), response.content)


def _unpack(stored: bytes) -> HttpResponse:
    if not stored:
        raise KeyConflict("This request was processed, but its response was not kept.")
    head, _, body = stored.partition(b"\n")
    status, headers = json.loads(head.decode())
    headers.pop("Content-Length", None)  # Erasing an address changes it.
    return HttpResponse(body, status=status, headers=headers | {"Idempotent-Replayed": "true"})


def _once(request: Request, key: Key, view: Callable[[], Any]) -> Any:
    db, request_hash = Database(), hashing.of_view_request(request)
    with ViewKey(db, key) as view_key:
        try:
            kept = view_key.claim()
        except IdempotencyInProgress:
            raise KeyInProgress from None
        except Error as error:
            logger.error("A request was refused, as its key could not be claimed: %r", error)
            raise StoreUnavailable from error
        if kept:
            if kept.request_hash != request_hash:
                raise KeyConflict
            return _unpack(kept.response)
        try:
            response = view()
        except Exception:
            view_key.release()
            raise
        if getattr(response, "status_code", 500) >= 400 or db.connection.needs_rollback:
            view_key.release()
            return response
        try:
            response = _rendered(request, response)
        except Exception:
            if db.in_transaction:  # There the view's work is undone; otherwise it stands.
                view_key.release()
            raise
        view_key.complete(request_hash, _pack(response))
        return response


def _rendered(request: Request, response: Any) -> Any:
    if getattr(response, "is_rendered", True):
        return response
    context: Any = request.parser_context
    view, args, kwargs = context["view"], context["args"], context["kwargs"]
    return view.finalize_response(request, response, *args, **kwargs).render()
