import json
import re
import ssl
from dataclasses import dataclass
from typing import Any, NamedTuple

import requests
from django.core.serializers.json import DjangoJSONEncoder
from django.views.decorators.debug import sensitive_variables
from urllib3.util import parse_url

from django_idemmail import private
from django_idemmail.conf import config, duration_option
from django_idemmail.exceptions import ConfigurationError, ProviderError, UnsupportedMessage, causes
from django_idemmail.transports import labels
from django_idemmail.transports.attempt import Attempt, Envelope, Fault, Outcome, Verdict
from django_idemmail.transports.base import MOST_OF_A_DAY, Supports, TransportBackend
from django_idemmail.transports.http.exchange import Exchange
from django_idemmail.transports.http.fields import Fields
from django_idemmail.transports.http.reply import Reply
from django_idemmail.transports.replies import http_fault

# What Django passes to every backend.
_COMMON_OPTIONS = {"retry", "alias", "username", "password", private.IGNORED_OPTIONS}
_MESSAGE_LENGTH = 500


class Complaint(NamedTuple):
    """An error in the service's own words."""

    code: str
    message: str
    fault: Fault | None = None
    """Where the code proves more than the status does."""
    retry_after: float | None = None


class HTTPTransport(TransportBackend):
    supports = Supports(keys_for=MOST_OF_A_DAY, templates=True, threads=True)

    default_base_url: str
    version: str
    send_path: str
    id_field: str
    metadata_field = ""

    @sensitive_variables()
    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        timeout: Any = None,
        fail_silently: bool = False,
        **options: Any,
    ) -> None:
        # Django would ignore a misspelt `base_url`, and the key would go to the default one.
        ignored = options.get(private.IGNORED_OPTIONS) or ()
        if unknown := sorted(set(options) - _COMMON_OPTIONS - set(ignored)):
            raise ConfigurationError(f"{type(self).__module__} has no option {unknown[0]!r}.")
        super().__init__(fail_silently=fail_silently, **options)
        if not isinstance(api_key, str) or not re.fullmatch(r"[!-~]+", api_key.strip()):
            raise ConfigurationError(
                f"{type(self).__module__} needs the option 'api_key': ASCII text with no spaces."
            )
        self._api_key = api_key.strip()
        self._api_url = self._with_version(self.default_base_url if base_url is None else base_url)
        self.timeout = None if timeout is None else duration_option("The option 'timeout'", timeout)

    def _with_version(self, base_url: str) -> str:
        try:
            url = parse_url(str(base_url).strip())
        except ValueError:
            url = parse_url("")
        extra = url.auth or url.query is not None or url.fragment is not None
        if url.scheme not in ("http", "https") or not url.host or extra:
            raise ConfigurationError(
                "The option 'base_url' must be an http or https address with no login or query, "
                f"such as {self.default_base_url!r}."
            )
        return f"{url.url.rstrip('/').removesuffix(f'/{self.version}')}/{self.version}"

    def payload(self, fields: Fields) -> dict[str, Any]:
        """The request's body. Raises `UnsupportedMessage` for what it has no place for."""
        raise NotImplementedError

    def complaint(self, reply: Reply) -> Complaint | None:
        """None if the reply is not one of the service's own errors."""
        raise NotImplementedError

    def key_for(self, envelope: Envelope) -> str:
        return envelope.key

    @sensitive_variables()
    def prepare(self, envelope: Envelope) -> None:
        payload = self.payload(Fields(envelope.content))
        field = self.metadata_field
        if field and (metadata := labels.with_id(payload.pop(field, {}), envelope)):
            payload[field] = metadata
        try:
            envelope.payload = json.dumps(payload, cls=DjangoJSONEncoder, allow_nan=False).encode()
        except (TypeError, ValueError) as error:
            raise UnsupportedMessage(f"The message's data has no form in JSON: {error}") from None

    def begin(self, envelope: Envelope) -> Attempt | Outcome:
        exchange = self.connect(self.send_path, envelope.payload, key=self.key_for(envelope))
        request = _Request(self, exchange)
        return request if exchange.connected else request.finish()

    @sensitive_variables()
    def connect(self, path: str, body: bytes, *, key: str | None = None) -> Exchange:
        exchange = Exchange(
            self._api_url + path, self._headers(key), body, self.timeout or config().timeout
        )
        exchange.connect()
        return exchange

    @sensitive_variables()
    def answer_to(self, exchange: Exchange) -> Reply | Outcome:
        """The service's reply or, if there is none, what the failure proves."""
        result = exchange.complete()
        if isinstance(result, Reply):
            return result
        if exchange.request_left:
            fault = Fault.UNKNOWN
        elif any(isinstance(link, ssl.SSLCertVerificationError) for link in causes(result)):
            fault = Fault.ACCOUNT
        else:
            fault = Fault.OUTAGE
        # A new error, since the old one's request and traceback hold the API key.
        is_known = isinstance(result, requests.RequestException)
        error_class = type(result) if is_known else requests.ConnectionError
        late = isinstance(result, requests.Timeout)
        return Outcome.of(fault, error_class(self._discreet(str(result))), timed_out=late)

    def _headers(self, key: str | None) -> dict[str, str]:
        return {
            "Authorization": f"Bearer {self._api_key}",
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": "django-idemmail",
            **({"Idempotency-Key": key} if key else {}),
        }

    def judge(self, reply: Reply) -> Outcome:
        provider_id = reply.data.get(self.id_field)
        if reply.status // 100 == 2 and provider_id and isinstance(provider_id, str | int):
            return Outcome(Verdict.ACCEPTED, provider_id=str(provider_id))
        complaint = self.complaint(reply) or Complaint(
            "",
            f"The reply is not one of this API's, but {reply.form}.",
            Fault.ACCOUNT if reply.status == 404 else None,  # The API is not at `base_url`.
        )
        code, message = self._discreet(complaint.code), self._discreet(complaint.message)
        error = ProviderError(f"HTTP {reply.status} {code}".strip() + (message and f": {message}"))
        error.status_code, error.code, error.message = reply.status, code, message
        error.retry_after = (
            complaint.retry_after if reply.retry_after is None else reply.retry_after
        )
        fault = complaint.fault or http_fault(reply.status)
        return Outcome.of(fault, error, reply=str(error), retry_after=error.retry_after)

    def _discreet(self, text: str) -> str:
        return " ".join(text.replace(self._api_key, "[API key]").split())[:_MESSAGE_LENGTH]


@dataclass(repr=False)
class _Request(Attempt):
    transport: HTTPTransport
    exchange: Exchange

    def finish(self, patience: float | None = None) -> Outcome:
        answer = self.transport.answer_to(self.exchange)
        return answer if isinstance(answer, Outcome) else self.transport.judge(answer)

    def abandon(self) -> None:
        self.exchange.abandon()


def as_text(*parts: Any) -> str:
    """The parts of an error's body, which may be of any JSON type, as one line."""
    return " ".join(
        part if isinstance(part, str) else json.dumps(part, ensure_ascii=False)
        for part in parts
        if part
    )
