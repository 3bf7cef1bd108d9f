"""Our id travels with an email, and comes back in the provider's events.

It is left out wherever it could make a send fail, or replace something of the caller's.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from django_idemmail.transports.attempt import Envelope

ID_NAME = "idemmail_id"
# Postmark and Unisender Go take ten fields, and Anymail may add one of its own.
_MOST_FIELDS = 9
# Amazon SES takes 870 characters in a template's header; Mailtrap takes 1,000 bytes.
_MOST_BYTES = 800
_FEWER_BYTES = {"Mandrill": 200}
_NO_WEBHOOKS = ("Scaleway", "Anymail's test backend")
# Where Anymail puts metadata for Amazon SES, Resend and Brevo.
_METADATA_HEADERS = ("X-Metadata", "X-Mailin-custom")

_JSON = f'{{"{ID_NAME}": "%s"}}'
SMTP_HEADERS = {
    r"email-smtp(-fips)?\.[\w-]+\.(amazonaws\.com|api\.aws)": ("X-Metadata", _JSON),
    r"smtp-relay\.(brevo|sendinblue)\.com": ("X-Mailin-custom", _JSON),
    r"smtp(\.eu)?\.mailgun\.org": ("X-Mailgun-Variables", _JSON),
    r"in(-v3)?\.mailjet\.com": ("X-MJ-EventPayload", _JSON),
    r"(live|bulk)\.smtp\.mailtrap\.io": ("X-MT-Custom-Variables", _JSON),
    r"smtp\.mandrillapp\.com": ("X-MC-Metadata", _JSON),
    r"smtp(-broadcasts)?\.postmarkapp\.com": (f"X-PM-Metadata-{ID_NAME}", "%s"),
    r"smtp\.resend\.com": ("X-Metadata", _JSON),
    r"smtp(\.eu)?\.sendgrid\.net": ("X-SMTPAPI", f'{{"unique_args": {_JSON}}}'),
    r"smtp(\.eu)?\.sparkpostmail\.com": ("X-MSYS-API", f'{{"metadata": {_JSON}}}'),
}
"""For each provider's SMTP host, the header that reaches its webhooks."""


def smtp_header(host: object, envelope: Envelope) -> dict[str, str]:
    hostname = str(host).lower().rstrip(".")
    for pattern, (name, form) in SMTP_HEADERS.items():
        if envelope.email_id and re.fullmatch(pattern, hostname):
            family = name.removesuffix(ID_NAME).lower()
            taken = sum(given.lower().startswith(family) for given in envelope.content.headers)
            room = _MOST_FIELDS if name.endswith(ID_NAME) else 1
            if taken < room and not envelope.has_header(name):
                return {name: form % envelope.email_id}
    return {}


def with_id(
    metadata: Mapping[str, Any], envelope: Envelope, *, beside: Sequence[Any] = (), name: str = ""
) -> dict[str, Any]:
    """`beside` holds the other metadata that the provider, called `name`, will get with it."""
    if not envelope.email_id:
        return dict(metadata)
    # An id that came with the message is another email's.
    own = {key: value for key, value in metadata.items() if key != ID_NAME}
    labelled = own | {ID_NAME: envelope.email_id}
    for more in beside or [{}]:
        whole = {str(key): value for key, value in (more | labelled).items()}
        size = len(json.dumps(whole, default=str, skipkeys=True))
        if len(whole) > _MOST_FIELDS or size > _FEWER_BYTES.get(name, _MOST_BYTES):
            return own
    return labelled


def label_message(message: Any, envelope: Envelope, provider: str, backend: Any) -> None:
    """For a backend that takes Anymail's `metadata`."""
    if provider in _NO_WEBHOOKS or any(map(envelope.has_header, _METADATA_HEADERS)):
        return
    given = getattr(message, "metadata", {})
    given = {} if isinstance(given, type) else given  # Anymail's UNSET is a class.
    defaults = _as_dict(getattr(backend, "send_defaults", {}).get("metadata"))
    if given is None and not defaults:  # With defaults, None switches them off.
        given = {}
    if not isinstance(given, Mapping):
        return
    personal = _as_dict(getattr(message, "merge_metadata", None)).values()
    beside = [defaults, *(defaults | _as_dict(one) for one in personal)]
    if (metadata := with_id(given, envelope, beside=beside, name=provider)) or given:
        message.metadata = metadata


def _as_dict(value: Any) -> dict[Any, Any]:
    return dict(value) if isinstance(value, Mapping) else {}
