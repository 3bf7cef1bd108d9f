"""See, on a backend's own HTTP client, whether a request leaves and what comes back."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import requests
from requests.adapters import BaseAdapter, HTTPAdapter
from urllib3.util import Retry

from django_idemmail.transports.http.reply import seconds_to_wait


@dataclass(frozen=True, repr=False)
class Answer:
    status: int
    data: Any
    text: str
    retry_after: float | None

    @property
    def succeeded(self) -> bool:
        return self.status // 100 == 2


class Watch:
    def __init__(self) -> None:
        self.attached = False
        self.requests = 0
        self.answer: Answer | None = None
        """To the latest request."""

    def note_request(self) -> None:
        self.requests += 1
        self.answer = None

    def note_answer(self, response: Any, data: Any) -> None:
        text = response.content[:100_000].decode(errors="replace")
        retry_after = seconds_to_wait(response.headers.get("Retry-After"))
        self.answer = Answer(response.status_code, data, text, retry_after)

    @contextmanager
    def on_session(
        self, session: requests.Session, amend: Callable[[requests.PreparedRequest], None]
    ) -> Iterator[None]:
        own = dict(session.adapters)
        for prefix, adapter in own.items():
            if isinstance(adapter, HTTPAdapter):  # Its retries would repeat a send unseen.
                adapter.max_retries = Retry(0, read=False)
            session.mount(prefix, _Adapter(adapter, self, amend))
        self.attached = True
        try:
            yield
        finally:
            for prefix, adapter in own.items():
                session.mount(prefix, adapter)

    @contextmanager
    def on_boto_client(self, client: Any) -> Iterator[None]:
        def sends(event_name: str) -> bool:  # django-ses also asks for its quota.
            return event_name.rpartition(".")[2].startswith("Send")

        def before(event_name: str, **kwargs: Any) -> None:
            if sends(event_name):
                self.note_request()

        def after(event_name: str, http_response: Any, parsed: Any, **kwargs: Any) -> None:
            if sends(event_name):
                self.note_answer(http_response, parsed)

        handlers = {"before-send": before, "after-call": after}
        for event, handler in handlers.items():
            client.meta.events.register(event, handler)
        self.attached = True
        try:
            yield
        finally:
            for event, handler in handlers.items():
                client.meta.events.unregister(event, handler)


class _Adapter(BaseAdapter):
    def __init__(
        self, adapter: BaseAdapter, watch: Watch, amend: Callable[[requests.PreparedRequest], None]
    ) -> None:
        self._adapter, self._watch, self._amend = adapter, watch, amend

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        self._amend(request)
        self._watch.note_request()
        response = self._adapter.send(request, *args, **kwargs)
        try:
            data = json.loads(response.content)
        except (ValueError, RecursionError):
            data = None
        self._watch.note_answer(response, data)
        return response

    def close(self) -> None:
        self._adapter.close()


def switch_off_boto_retries(backend: Any) -> None:
    """botocore repeats a request whose reply was lost, and its error does not say so."""
    if hasattr(backend, "client_params"):  # Anymail.
        backend.client_params["config"] = _one_attempt(backend.client_params.get("config"))
    elif hasattr(backend, "create_session") and hasattr(backend, "_config"):  # django-ses.
        backend._config = _one_attempt(backend._config)


def _one_attempt(config: Any) -> Any:
    from botocore.config import Config

    return (config or Config()).merge(Config(retries={"total_max_attempts": 1}))
