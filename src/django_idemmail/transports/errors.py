"""What an exception proves about an email."""

import errno
import re
import smtplib
import socket
import ssl
from collections.abc import Iterator
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.encoding import force_bytes
from urllib3.exceptions import ConnectTimeoutError

from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown
from django_idemmail.transports.attempt import Outcome, Verdict

_NO_ROOM = re.compile(rb"too many .*connections|connections? limit", re.IGNORECASE)


def timed_out(error: BaseException) -> bool:
    # smtplib and requests wrap the socket's error, but keep its words.
    return isinstance(error, TimeoutError) or "timed out" in str(error)


def refuses_a_connection_too_many(code: int, text: bytes | str) -> bool:
    return code // 100 == 4 and bool(_NO_ROOM.search(force_bytes(text)))


def connection_outcome(error: BaseException) -> Outcome:
    return Outcome(connection_verdict(error), error, timed_out=timed_out(error))


def causes(error: BaseException, *, since: BaseException | None = None) -> Iterator[BaseException]:
    """`error` and what led to it, back to but not including `since`.

    `since` is the error that the caller was already handling, which says nothing of this email.
    """
    seen = set()
    link: BaseException | None = error
    while link is not None and link is not since and id(link) not in seen:
        seen.add(id(link))
        yield link
        link = link.__cause__ or link.__context__


def connection_verdict(error: BaseException) -> Verdict:
    """For an error while connecting, when nothing of the email can have been sent."""
    if isinstance(error, smtplib.SMTPResponseException) and refuses_a_connection_too_many(
        error.smtp_code, error.smtp_error
    ):
        return Verdict.BUSY
    if isinstance(error, smtplib.SMTPAuthenticationError):
        return Verdict.UNREACHABLE if 400 <= error.smtp_code < 500 else Verdict.DENIED
    passing = (smtplib.SMTPResponseException, smtplib.SMTPServerDisconnected)
    if isinstance(error, smtplib.SMTPException) and not isinstance(error, passing):
        return Verdict.DENIED  # The server lacks STARTTLS or a way to log in.
    if isinstance(error, ssl.SSLCertVerificationError | ImproperlyConfigured | UnicodeError):
        return Verdict.DENIED
    return Verdict.UNREACHABLE


def sending_verdict(error: BaseException, *, since: BaseException | None = None) -> Verdict:
    """For an error once sending has begun. Without proof that it was not accepted, it may be."""
    proofs = [proof for link in causes(error, since=since) if (proof := _proof(link))]
    # A backend that retries by itself may be refused after an attempt that timed out.
    return proofs[0] if proofs and Verdict.AMBIGUOUS not in proofs else Verdict.AMBIGUOUS


def _proof(error: BaseException) -> Verdict | None:
    names = {cls.__name__ for cls in type(error).__mro__}
    if isinstance(error, DeliveryUnknown | smtplib.SMTPServerDisconnected) or names & {
        "ReadTimeoutError",
        "RemoteDisconnected",
    }:
        return Verdict.AMBIGUOUS
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return _smtp_verdict(min((code for code, _ in error.recipients.values()), default=550))
    if isinstance(error, smtplib.SMTPAuthenticationError | smtplib.SMTPConnectError):
        return connection_verdict(error)
    if isinstance(error, smtplib.SMTPSenderRefused | smtplib.SMTPDataError):
        return _smtp_verdict(error.smtp_code)
    # urllib3 derives its refused connections and failed look-ups from ConnectTimeoutError.
    if isinstance(error, ConnectionRefusedError | socket.gaierror | ConnectTimeoutError):
        return Verdict.UNREACHABLE
    if isinstance(error, OSError) and error.errno == errno.EADDRNOTAVAIL:
        return Verdict.UNREACHABLE
    if isinstance(error, ssl.SSLCertVerificationError | ImproperlyConfigured):
        return Verdict.DENIED
    if isinstance(error, DeliveryFailed) or names & _ANYMAIL_REFUSALS:
        return Verdict.REJECTED
    return _http_verdict(error)


_ANYMAIL_REFUSALS = {
    "AnymailInvalidAddress",
    "AnymailRecipientsRefused",
    "AnymailSerializationError",
    "AnymailUnsupportedFeature",
}


def _smtp_verdict(code: int) -> Verdict:
    return {4: Verdict.DEFERRED, 5: Verdict.REJECTED}.get(code // 100, Verdict.AMBIGUOUS)


def _http_verdict(error: BaseException) -> Verdict | None:
    response: Any = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    if isinstance(response, dict):  # botocore, for Amazon SES, which throttles with a 400.
        if "Throttling" in str(response.get("Error", {}).get("Code")):
            return Verdict.DEFERRED
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    if not isinstance(status, int):
        return None
    if status == 401:
        return Verdict.DENIED
    if status == 429:
        return Verdict.DEFERRED
    # A 5xx may come from a gateway, after the service behind it took the email.
    return Verdict.REJECTED if 400 <= status < 500 else Verdict.AMBIGUOUS
