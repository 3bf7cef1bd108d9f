"""A call of a backend for a provider's HTTP API, judged by what was sent and answered."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from uuid import NAMESPACE_URL, uuid5

import requests
from django.core.exceptions import ImproperlyConfigured

from django_idemmail.exceptions import ProviderError, causes
from django_idemmail.message.addresses import mailbox
from django_idemmail.transports.attempt import Envelope, Fault, Outcome, Verdict
from django_idemmail.transports.errors import class_names
from django_idemmail.transports.replies import http_fault
from django_idemmail.transports.wrapped.call import Call
from django_idemmail.transports.wrapped.providers import Provider
from django_idemmail.transports.wrapped.watch import Answer, Watch

_FOR_NOW = (Fault.LOAD, Fault.PASSING, Fault.ACCOUNT, Fault.OUTAGE)
_SECRETS = ("api_key", "api_token", "secret_key", "server_token")
_BAD_SETTINGS = {"InvalidURL", "InvalidSchema", "MissingSchema", "InvalidHeader"}


def uses_stock_client(backend_class: type) -> bool:
    """A subclass with its own way to post may send what we do not see."""
    post = getattr(backend_class, "post_to_esp", None)
    return post is None or post.__module__.startswith("anymail.")


class ProviderCall(Call):
    def __init__(
        self,
        provider: Provider,
        backend: Any,
        message: Any,
        envelope: Envelope,
        close: Callable[[], None],
    ) -> None:
        super().__init__(backend, message, envelope, close)
        self.provider, self.watch = provider, Watch()

    def watching(self) -> AbstractContextManager[None]:
        if isinstance(session := getattr(self.backend, "session", None), requests.Session):
            return self.watch.on_session(session, self._add_key)
        client = getattr(self.backend, "client", None) or getattr(self.backend, "connection", None)
        return self.watch.on_boto_client(client) if hasattr(client, "meta") else nullcontext()

    def _add_key(self, request: requests.PreparedRequest) -> None:
        if not self.provider.keys_for or request.method != "POST":
            return
        key = self.envelope.attempt_key()
        if not self.provider.key_field:
            request.headers.setdefault("Idempotency-Key", key)
            return
        body = json.loads(request.body or "")
        headers = body.setdefault("headers", {})
        headers.setdefault(self.provider.key_field, str(uuid5(NAMESPACE_URL, key)))
        request.prepare_body(json.dumps(body), None)

    def after_return(self, count: int | None) -> Outcome:
        if count == 0 and not self.watch.requests:
            self._statuses()
            return super().after_return(count)
        return self._acceptance() or self._refusal(None)

    def after_error(self, error: Exception) -> Outcome:
        if accepted := self._acceptance():
            return accepted
        if self.watch.requests > 1:  # An earlier one may have been taken.
            return Outcome.of(Fault.UNKNOWN, error)
        if self.watch.answer:
            return self._refusal(error)
        if (
            self.watch.attached
            and not self.watch.requests
            and uses_stock_client(type(self.backend))
        ):
            return self._never_left(error)
        return super().after_error(error)

    def _never_left(self, error: Exception) -> Outcome:
        names = set().union(*map(class_names, causes(error, since=self.already_handled)))
        if found := names & _BAD_SETTINGS:  # Its text may quote the API key.
            why = f"The service's address or key is malformed ({min(found)})."
            return Outcome.of(Fault.ACCOUNT, ProviderError(why))
        if names & {"BotoCoreError", "ClientError"} and "ParamValidationError" not in names:
            # It could get no credentials, or django-ses could not look up its quota.
            outcome = super().after_error(error)
            passing = outcome.fault in (Fault.LOAD, Fault.OUTAGE)
            return outcome if passing else Outcome.of(Fault.ACCOUNT, error)
        if isinstance(error, ImproperlyConfigured):
            return Outcome.of(Fault.POLICY, error)
        if names & {"AnymailError", "ParamValidationError"}:
            return Outcome.of(Fault.MESSAGE, error)
        # Such as an error in a pre_send receiver, which a backup would not run.
        return Outcome(Verdict.BLOCKED, error)

    def _statuses(self) -> dict[str, Any]:
        """Anymail's, for each recipient."""
        if (status := getattr(self.message, "anymail_status", None)) is None:
            return {}
        self.envelope.reported["anymail_status"] = status
        return dict(status.recipients)

    def _codes(self) -> list[str]:
        return self.provider.codes_in(self.watch.answer.data) if self.watch.answer else []

    def _acceptance(self) -> Outcome | None:
        """Sent needs at least one recipient whom the service took."""
        statuses, codes, answer = self._statuses(), self._codes(), self.watch.answer
        if "mime" in self.provider.features:  # django-ses has no statuses.
            message_id = answer and answer.succeeded and answer.data.get("MessageId")
            return Outcome(Verdict.ACCEPTED, provider_id=message_id) if message_id else None
        succeeded = answer is None or answer.succeeded
        good = ("sent", "queued", "unknown") if succeeded and not any(codes) else ("sent", "queued")
        taken = {to: one.message_id for to, one in statuses.items() if one.status in good}
        # A batch has a result for each address in `to`, and Anymail may raise over one of them.
        is_batch = succeeded and len(codes) == len(self.message.to) > 1
        results = dict(zip(map(mailbox, self.message.to), codes, strict=True)) if is_batch else {}
        if not statuses and any(results.values()):
            taken = {to: None for to, code in results.items() if not code}
        if not taken:
            return None
        refused = {to: (550, one.status) for to, one in statuses.items() if to not in taken}
        for to, code in results.items():
            if code and to not in taken:
                refused[to] = (451 if self.provider.fault(200, code) in _FOR_NOW else 550, code)
        ids = sorted({str(one) for one in taken.values() if one is not None})
        return Outcome(Verdict.ACCEPTED, refused=refused, provider_id=" ".join(ids))

    def _refusal(self, error: Exception | None) -> Outcome:
        answer, statuses = self.watch.answer, self._statuses()
        refused = {
            to: (550, one.status)
            for to, one in statuses.items()
            if one.status in ("invalid", "rejected")
        }
        fault = self._stated_fault(answer) if answer else None
        if refused and fault in (None, Fault.MESSAGE):
            fault = Fault.RECIPIENT
        elif fault is None and statuses and (not answer or (answer.succeeded and answer.data)):
            fault = Fault.MESSAGE
        elif fault is None:
            fault = http_fault(answer.status) if answer else Fault.UNKNOWN
        if fault is Fault.RECIPIENT:
            refused = refused or dict.fromkeys(self.envelope.recipients, (550, "rejected"))
            if getattr(self.backend, "ignore_recipient_status", False) and not error:
                return Outcome(Verdict.BLOCKED, reply=self._describe(), refused=refused)
        if fault is Fault.REPEAT and self.envelope.in_doubt:
            return Outcome(Verdict.ACCEPTED, reply="The service already had this email.")
        retry_after = answer.retry_after if answer else None
        if error is None:
            error = ProviderError(self._describe())
            error.status_code, error.retry_after = answer.status if answer else 0, retry_after
        return Outcome.of(
            fault,
            error,
            reply=self._describe(),
            retry_after=retry_after,
            refused=refused if fault is Fault.RECIPIENT else {},
        )

    def _stated_fault(self, answer: Answer) -> Fault | None:
        for phrase, fault in self.provider.phrases.items():
            if phrase in answer.text:
                return fault
        faults = [self.provider.fault(answer.status, code) for code in self._codes()]
        if not faults or None in faults:
            return None
        # Worth retrying if it is for any message of a batch.
        return next((fault for fault in faults if fault in _FOR_NOW), faults[0])

    def _describe(self) -> str:
        if (answer := self.watch.answer) is None:
            return "The service took none of the recipients."
        text = " ".join(answer.text.split())
        for name in _SECRETS:  # Postal quotes a key that it does not know.
            if isinstance(secret := getattr(self.backend, name, None), str) and secret:
                text = text.replace(secret, "[API key]")
        return f"{self.provider.name} answered HTTP {answer.status}: {text}"
