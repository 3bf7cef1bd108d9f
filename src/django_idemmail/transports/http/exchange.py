"""One POST with a deadline, on connections that the threads of a process share.

The timeouts of `requests` apply to each read, so a reply that drips would never end, and a name
look-up has none. The request therefore runs on a thread of its own, which the caller can abandon.
"""

import os
import socket
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from http.cookiejar import DefaultCookiePolicy
from typing import Any, cast

import requests
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection

from django_idemmail.transports.http.reply import Reply

LONGEST_REPLY = 1024 * 1024
# Firewalls forget an idle connection without a word, and a request lost on one leaves doubt.
IDLE_LIMIT = 30
_MOST_IDLE = 64


class Exchange(threading.Thread):
    def __init__(self, url: str, headers: Mapping[str, str], body: bytes, timeout: float) -> None:
        super().__init__(name="idemmail-http", daemon=True)
        self._url, self._headers, self._body, self._timeout = url, headers, body, timeout
        self.connected = False
        self.request_left = False
        """Until then, the service cannot have processed anything."""
        self._result: Reply | Exception | None = None
        self._guard = threading.Lock()
        self._over = False
        self._socket: socket.socket | None = None
        self._paused, self._resumed = threading.Event(), threading.Event()
        self._time_left = timeout

    def connect(self) -> None:
        """Get as far as an open connection, on which nothing has been sent."""
        began = time.monotonic()
        try:
            self.start()
            self.connected = self._paused.wait(self._timeout) and self._result is None
        finally:
            if not self.connected:
                self.abandon()
        self._time_left -= time.monotonic() - began

    def complete(self) -> Reply | Exception:
        """An error is returned as it came, with the request and its credentials in it."""
        try:
            if self.connected:
                self._resumed.set()
                self.join(self._time_left)
        finally:
            result = self._result
            self._end(cut=result is None)
        late = requests.ReadTimeout if self.request_left else requests.ConnectTimeout
        return result or late(f"There was no complete reply within {self._timeout:g} seconds.")

    def abandon(self) -> None:
        self._end(cut=False)

    def run(self) -> None:
        try:
            self._result = self._post()
        except Exception as error:
            if not self._over:
                self._result = error
        self._paused.set()

    def _post(self) -> Reply:
        with _session(os.getpid()).post(
            self._url,
            data=self._body,
            headers=self._headers,
            auth=lambda request: request,  # Without one, ~/.netrc would replace the API key.
            timeout=self._timeout,
            stream=True,
        ) as response:
            body = bytearray()
            for chunk in response.iter_content(64 * 1024):
                body += chunk
                if len(body) > LONGEST_REPLY:
                    raise requests.RequestException(
                        f"The reply (HTTP {response.status_code}) is over {LONGEST_REPLY} bytes."
                    )
            return Reply.read(response.status_code, response.headers, bytes(body))

    def about_to_send(self, connection: socket.socket) -> None:
        self._paused.set()
        self._resumed.wait()
        with self._guard:
            if self._over:
                raise TimeoutError
            # A descriptor of our own, which the connection's owner cannot close or reuse.
            self._socket = socket.socket(fileno=socket.dup(connection.fileno()))
            self.request_left = True

    def _end(self, *, cut: bool) -> None:
        with self._guard:
            self._over = True
        self._resumed.set()
        if self._socket:
            with self._socket, suppress(OSError):
                if cut:
                    self._socket.shutdown(socket.SHUT_RDWR)


class _Watched(HTTPConnection):
    _used_at = float("inf")

    @property
    def is_connected(self) -> bool:
        return time.monotonic() - self._used_at < IDLE_LIMIT and super().is_connected

    def request(self, *args: Any, **kwargs: Any) -> None:
        if self.sock is None:
            self.connect()
        cast(Exchange, threading.current_thread()).about_to_send(self.sock)
        self._used_at = time.monotonic()
        super().request(*args, **kwargs)


@cache
def _watched(connection_class: type) -> type:
    if connection_class is HTTPConnection:
        return _Watched
    return type(connection_class.__name__, (_Watched, connection_class), {})


class _Adapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _watched(type(pool).ConnectionCls)
        return pool


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Even with `allow_redirects=False`, the whole of a redirect's body would be read."""


@cache
def _session(process_id: int) -> requests.Session:
    """One for each process, so that a forked child stays off its parent's connections."""
    session = _Session()
    # Cookies are a session's only state, and would pass between accounts and threads.
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Adapter(pool_maxsize=_MOST_IDLE))
    return session
