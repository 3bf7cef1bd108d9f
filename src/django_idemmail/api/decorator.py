"""`idempotent`: the key store's rules, for a project's own DRF views."""

import functools
import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, overload
from uuid import UUID, uuid4

from django.core.exceptions import RequestDataTooBig
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpResponse, RawPostDataException
from django.utils.datastructures import MultiValueDict
from rest_framework.exceptions import APIException
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request

from django_idemmail.database import STORE_ERRORS, Database
from django_idemmail.exceptions import (
    ConfigurationError,
    IdempotencyInProgress,
    InvalidIdempotencyKey,
)
from django_idemmail.keys import explicit, store
from django_idemmail.keys.derive import Key
from django_idemmail.keys.store import Holder, Lock
from django_idemmail.models import KeyKind

logger = logging.getLogger("django_idemmail")

View = TypeVar("View", bound=Callable[..., Any])
ScopeFunction = Callable[[Request], object]

# Nothing else tells anonymous clients apart, so a key like "1" would fetch a stranger's response.
SHORTEST_ANONYMOUS_KEY = 32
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
        header = http.META.get("HTTP_IDEMPOTENCY_KEY")
        if http.method in SAFE_METHODS or (header is None and not required):
            return view(*args, **kwargs)
        run = _Run(request, _key(request, header, scope))
        return run.once(lambda: view(*args, **kwargs))

    return wrapper


def _key(request: Request, header: str | None, scope: ScopeFunction | None) -> Key:
    if header is None:
        raise InvalidKey("This request needs an Idempotency-Key header.")
    try:
        text = explicit.validate(header.removeprefix('"').removesuffix('"'))  # The IETF's form.
    except InvalidIdempotencyKey as error:
        raise InvalidKey(str(error)) from None
    owner = _owner(request, scope)
    if not owner and len(text) < SHORTEST_ANONYMOUS_KEY:
        raise InvalidKey(
            f"Without a login, an idempotency key needs at least {SHORTEST_ANONYMOUS_KEY} "
            "random characters. Use a UUID."
        )
    digest = hashlib.sha256(f"view {text} {owner}".encode(errors="surrogatepass")).digest()
    return Key(UUID(bytes=digest[:16], version=5), KeyKind.EXPLICIT, text)


def _owner(request: Request, scope: ScopeFunction | None) -> str:
    owner = scope(request) if scope else request.user
    if owner in (None, "") or getattr(owner, "is_anonymous", False):
        return ""
    if isinstance(owner, str | int):
        return f"scope:{owner}"
    # `__class__` sees through a lazy user. An object's text may well be the same for two.
    name, identity = owner.__class__.__qualname__, getattr(owner, "pk", owner)
    # All unsaved rows would share their responses, and a memory address is soon someone else's.
    if identity is None or " object at 0x" in str(identity):
        raise ConfigurationError(
            f"@idempotent cannot tell one {name} from another, as it has no `pk`. "
            "Give it `scope=`, a function of the request that returns the caller's id."
        )
    return f"{name}:{identity}"


def _request_hash(request: Request) -> str:
    http = request._request
    target = (http.method, http.path, http.META.get("QUERY_STRING", ""))
    described = _ENCODER.encode([target, _content(request)])
    return hashlib.sha256(described.encode()).hexdigest()[:32]


def _content(request: Request) -> Any:
    http = request._request
    # A multipart body has a new boundary on every try.
    if http.content_type != "multipart/form-data":
        with suppress(RawPostDataException, RequestDataTooBig):
            body = http.body  # Unlike `request.data`, it leaves the view both ways to read.
            with suppress(ValueError, RecursionError):
                return ["parsed", _DECODER.decode(body.decode())]
            return ["raw", body]
    data = request.data
    return ["parsed", dict(data.lists()) if isinstance(data, MultiValueDict) else data]


def _plain(value: Any) -> str:
    if isinstance(value, UploadedFile):
        found = hashlib.sha256()
        for chunk in value.chunks():
            found.update(chunk)
        value.seek(0)
        return f"{value.name}:{found.hexdigest()}"
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)


_ENCODER = json.JSONEncoder(sort_keys=True, default=_plain)
_DECODER = json.JSONDecoder(parse_float=lambda text: ["float", text])  # No digit is rounded off.


def _pack(response: Any) -> bytes:
    if response.streaming:  # It can be read once, and that is the client's turn.
        return b""
    return b"%s\n%s" % (
        json.dumps([response.status_code, dict(response.items())]).encode(),
        response.content,
    )


def _unpack(stored: bytes) -> HttpResponse:
    if not stored:
        raise KeyConflict("This request was processed, but its streamed response was not kept.")
    head, _, body = stored.partition(b"\n")
    status, headers = json.loads(head.decode())
    return HttpResponse(body, status=status, headers=headers | {"Idempotent-Replayed": "true"})


class _Run:
    # Most requests are new and want to write first, but repeats come in bursts, and a read serves
    # those alone. So each starts as the last one should have. A wrong guess costs one statement.
    expect_repeat = False

    def __init__(self, request: Request, key: Key) -> None:
        self.request, self.key, self.request_hash = request, key, _request_hash(request)
        self.db = Database()
        # Under ATOMIC_REQUESTS, others must see the lock before the view's transaction ends.
        self.outside = self.db.outside_transaction()

    def once(self, call: Callable[[], Any]) -> Any:
        lock = self._lock()
        if not isinstance(lock, Lock):
            request_hash, stored = lock
            if request_hash != self.request_hash:
                raise KeyConflict
            return _unpack(stored)
        try:
            response = call()
        except Exception:
            self._release(lock)
            raise
        if getattr(response, "status_code", 500) >= 400 or self.db.connection.needs_rollback:
            self._release(lock)
            return response
        try:
            response = self._rendered(response)
            self._complete(lock, _pack(response))
        except Exception as error:
            # In a transaction the view's work is undone; otherwise it stands.
            if self.db.in_transaction and not isinstance(error, KeyInProgress):
                self._release(lock)
            raise
        return response

    def _lock(self) -> Lock | tuple[str, bytes]:
        """The lock, or else the hash and the response of the request that had it."""
        db, key = self.outside, self.key
        try:
            if _Run.expect_repeat and (kept := db.guarded(lambda: store.finished(db, key))):
                return kept
            found = db.guarded(functools.partial(store.lock, db, key, uuid4()))
        except IdempotencyInProgress:
            raise KeyInProgress from None
        except STORE_ERRORS as error:
            logger.error("A request was refused, as its key could not be claimed: %r", error)
            raise StoreUnavailable from error
        _Run.expect_repeat = isinstance(found, Holder)
        if isinstance(found, Lock):
            return found
        if found.response is None:
            raise KeyInProgress
        return found.request_hash, found.response

    def _rendered(self, response: Any) -> Any:
        if getattr(response, "is_rendered", True):
            return response
        context: Any = self.request.parser_context
        view, args, kwargs = context["view"], context["args"], context["kwargs"]
        return view.finalize_response(self.request, response, *args, **kwargs).render()

    def _complete(self, lock: Lock, response: bytes) -> None:
        db = self.db

        def complete() -> bool:
            return store.complete(db, lock, response=response, request_hash=self.request_hash)

        if not db.in_transaction:
            try:
                if not db.guarded(complete, patience=3):
                    logger.error("A view outlasted LOCK_TIMEOUT, and may have run twice.")
            except STORE_ERRORS as error:  # The work is done, so the client must hear of it.
                logger.error("A view's response could not be kept for its key: %r", error)
        elif not complete():  # Otherwise the key commits together with the view's own writes.
            if not any(one.token == lock.token for one in store.holders(self.outside, [lock.key])):
                raise KeyInProgress  # It lapsed and was taken over; this run is rolled back.
            db.after_commit(complete)  # A repeatable-read snapshot is older than the lock.

    def _release(self, lock: Lock) -> None:
        with suppress(*STORE_ERRORS):  # It lapses, or goes with the transaction that it is in.
            self.outside.guarded(lambda: store.release(self.outside, lock))
