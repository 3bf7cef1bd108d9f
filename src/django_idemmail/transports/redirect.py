"""REDIRECT_TO: on a staging site, all mail goes to one address, whatever names its recipients."""

import copy
import re
from dataclasses import replace
from typing import Any

from django_idemmail.conf import config
from django_idemmail.message.content import Content
from django_idemmail.transports.attempt import Envelope

HEADER = "X-Original-Recipients"
# Some services read their recipients from these.
_ADDRESSING_HEADER = re.compile(r"(resent-)?(to|cc|bcc)|x-smtpapi|x-msys-api|x-mc-bccaddress", re.I)
_ADDRESSING_EXTRA = re.compile(r"to|cc|bcc|.*(recipient|personalization|destination|list).*", re.I)
_PER_RECIPIENT = ("merge_data", "merge_headers", "merge_metadata")


def redirected(envelope: Envelope) -> Envelope:
    if (target := config().redirect_to) is None:
        return envelope
    content, real = envelope.content, envelope.content.mailboxes()
    note = {HEADER: ", ".join(real)}
    headers = _without_addressing(content.headers) | note
    changed = replace(
        content,
        to=[target],
        cc=[],
        bcc=[],
        recipients=[target],
        headers=headers,
        extras=_extras(content.extras, real, target),
        opaque={
            name: v
            for name, v in content.opaque.items()
            if name not in (*_PER_RECIPIENT, "esp_extra") and not _ADDRESSING_EXTRA.fullmatch(name)
        },
    )
    if content.sealed:
        _redirect_sealed(changed, envelope, note)
    return replace(envelope, content=changed, recipients=[target], _mime={})


def _without_addressing(headers: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in headers.items() if not _ADDRESSING_HEADER.fullmatch(str(name))}


def _extras(extras: dict[str, Any], real: list[str], target: str) -> dict[str, Any]:
    """The first recipient's data fills the one copy that is sent."""
    # A template may take its recipient from any variable.
    addresses = re.compile("|".join(map(re.escape, sorted(real, key=len, reverse=True))), re.I)
    changed = {name: v for name, v in extras.items() if not _ADDRESSING_EXTRA.fullmatch(name)}
    for name in _PER_RECIPIENT:
        if isinstance(data := extras.get(name), dict) and data:
            changed[name] = {target: data.get(real[0], next(iter(data.values())))}
    if isinstance(own := changed.get("merge_headers"), dict) and isinstance(own.get(target), dict):
        changed["merge_headers"] = {target: _without_addressing(own[target])}
    for name in ("merge_data", "merge_global_data"):
        if name in changed:
            changed[name] = _readdress(changed[name], addresses, target)
    if "esp_extra" in extras:
        changed["esp_extra"] = _unaddressed(extras["esp_extra"])
    return changed


def _readdress(value: Any, addresses: re.Pattern[str], target: str) -> Any:
    if isinstance(value, dict):
        return {name: _readdress(item, addresses, target) for name, item in value.items()}
    if isinstance(value, list):
        return [_readdress(item, addresses, target) for item in value]
    return addresses.sub(lambda _: target, value) if isinstance(value, str) else value


def _unaddressed(value: Any) -> Any:
    """A service's own fields can add recipients in many ways, so whatever might is left out."""
    if not isinstance(value, dict):
        return value
    kept = {k: _unaddressed(v) for k, v in value.items() if not _ADDRESSING_EXTRA.fullmatch(str(k))}
    return {name: item for name, item in kept.items() if "@" not in f"{name}{item}"}


def _redirect_sealed(content: Content, original: Envelope, note: dict[str, str]) -> None:
    """Its bytes stay as they are below the new header, so that a signature holds."""
    lines = [f"{name}: {value}\r\n".replace(", ", ",\r\n ") for name, value in note.items()]
    content.mime = "".join(lines).encode() + original.mime()
    if content.origin is not None:
        origin: Any = copy.copy(content.origin)
        vars(origin).update(content.extras, to=content.to, cc=[], bcc=[])
        origin.extra_headers = _without_addressing(origin.extra_headers) | note
        origin.recipients = lambda: list(content.recipients)
        had = original.content.opaque.keys() | original.content.extras.keys()
        for name in had - content.opaque.keys() - content.extras.keys():
            vars(origin).pop(name, None)
        content.origin = origin
