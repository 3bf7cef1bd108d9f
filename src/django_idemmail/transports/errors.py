"""What an exception proves about an email."""

import errno
import smtplib
import socket
import ssl
from dataclasses import replace
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.encoding import force_bytes
from urllib3.exceptions import ConnectTimeoutError

from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown, causes
from django_idemmail.transports.attempt import Fault, Outcome
from django_idemmail.transports.replies import (
    Stage,
    all_refused,
    http_fault,
    refuses_a_connection_too_many,
    smtp_refusal,
)

# By name, since a project may have none of the packages that they come from.
_FAULTS_BY_CLASS = {
    "ReadTimeoutError": Fault.UNKNOWN,
    "RemoteDisconnected": Fault.UNKNOWN,
    "AnymailRecipientsRefused": Fault.RECIPIENT,
    "AnymailInvalidAddress": Fault.MESSAGE,
    "AnymailSerializationError": Fault.MESSAGE,
    "AnymailUnsupportedFeature": Fault.MESSAGE,
    "UnsupportedMessage": Fault.MESSAGE,
    "ParamValidationError": Fault.MESSAGE,
    "NoCredentialsError": Fault.ACCOUNT,
}


def timed_out(error: BaseException) -> bool:
    # smtplib and Anymail wrap the socket's error, but keep its words.
    by_name = any("Timeout" in name for name in class_names(error))
    return by_name or any(words in str(error) for words in ("timed out", "timeout on endpoint"))


def class_names(error: BaseException) -> set[str]:
    return {cls.__name__ for cls in type(error).__mro__}


def connection_outcome(error: BaseException) -> Outcome:
    """For an error while connecting, when nothing of the email can have been sent."""
    return Outcome.of(_connection_fault(error), error, timed_out=timed_out(error))


def _connection_fault(error: BaseException) -> Fault:
    if isinstance(error, smtplib.SMTPResponseException):
        if refuses_a_connection_too_many(error.smtp_code, error.smtp_error):
            return Fault.CONNECTION_LIMIT
        for_good = isinstance(error, smtplib.SMTPAuthenticationError) and error.smtp_code >= 500
        return Fault.ACCOUNT if for_good else Fault.OUTAGE
    if isinstance(error, smtplib.SMTPServerDisconnected):
        return Fault.OUTAGE
    # With an SMTPException, the server lacks STARTTLS or a way to log in.
    lasting = (smtplib.SMTPException, ssl.SSLCertVerificationError, ImproperlyConfigured)
    return Fault.ACCOUNT if isinstance(error, (*lasting, UnicodeError)) else Fault.OUTAGE


def sending_outcome(error: BaseException, *, since: BaseException | None = None) -> Outcome:
    """For an error once sending has begun. Without proof that it was not accepted, it may be."""
    proofs = [proof for link in causes(error, since=since) if (proof := _proof(link))]
    if not proofs and isinstance(error, DeliveryFailed):
        return Outcome.of(Fault.MESSAGE, error)
    # A backend that retries by itself may be refused after an attempt that timed out.
    if not proofs or any(proof.fault is Fault.UNKNOWN for proof in proofs):
        proofs = [Outcome.of(Fault.UNKNOWN)]
    return replace(proofs[0], error=error, timed_out=timed_out(error))


def _proof(error: BaseException) -> Outcome | None:
    if isinstance(error, DeliveryUnknown):
        return Outcome.of(Fault.UNKNOWN)
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        return all_refused(error.recipients, error)
    if isinstance(error, smtplib.SMTPAuthenticationError | smtplib.SMTPConnectError):
        return connection_outcome(error)
    if isinstance(error, smtplib.SMTPSenderRefused | smtplib.SMTPDataError):
        stage = Stage.CONTENT if isinstance(error, smtplib.SMTPDataError) else Stage.SENDER
        return smtp_refusal((error.smtp_code, force_bytes(error.smtp_error)), stage, error)
    fault = _fault(error)
    return Outcome.of(fault) if fault else None


def _fault(error: BaseException) -> Fault | None:
    if isinstance(error, smtplib.SMTPServerDisconnected):
        return Fault.UNKNOWN
    if names := class_names(error) & _FAULTS_BY_CLASS.keys():
        return _FAULTS_BY_CLASS[min(names)]
    # urllib3 derives its refused connections and failed look-ups from ConnectTimeoutError.
    if isinstance(error, ConnectionRefusedError | socket.gaierror | ConnectTimeoutError):
        return Fault.OUTAGE
    if isinstance(error, OSError) and error.errno == errno.EADDRNOTAVAIL:
        return Fault.OUTAGE
    if isinstance(error, ssl.SSLCertVerificationError | ImproperlyConfigured):
        return Fault.ACCOUNT
    response: Any = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    if isinstance(response, dict):  # botocore, for Amazon SES, which throttles with a 400.
        if "Throttling" in str(response.get("Error", {}).get("Code")):
            return Fault.LOAD
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return http_fault(status) if isinstance(status, int) and status else None
