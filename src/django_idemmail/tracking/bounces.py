"""Delivery status notifications (RFC 3464), as mail servers send them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from email import message_from_bytes
from email.message import Message
from email.parser import HeaderParser
from email.utils import parsedate_to_datetime

from django_idemmail.models import Delivery
from django_idemmail.tracking.events import TrackingEvent, blames_address

LARGEST_REPORT = 50 * 1024 * 1024
# The statuses and the returned headers come first. The rest is the returned message's content.
_PARSED = 1024 * 1024
_STATUSES = ("message/delivery-status", "message/global-delivery-status")
_RETURNED = ("message/rfc822", "message/global", "text/rfc822-headers", "message/global-headers")
_OUTCOMES = {
    "failed": Delivery.BOUNCED.value,
    "delayed": Delivery.DEFERRED.value,
    "delivered": Delivery.DELIVERED.value,
    "relayed": "",
    "expanded": "",
}


class NoReport(ValueError):
    """Why nothing can be learnt from a message."""


def read_report(data: bytes) -> list[list[TrackingEvent]]:
    """For each recipient an event under each of its addresses, the one that we gave first."""
    try:
        message = message_from_bytes(data[:_PARSED].lstrip(b"\xef\xbb\xbf \t\r\n"))
        parts = list(_own_parts(message))
    except RecursionError:
        raise NoReport("Its parts are nested too deeply.") from None
    statuses = [part for part in parts if part.get_content_type() in _STATUSES]
    if not statuses:
        raise NoReport("It is not a delivery report.")
    returned = [part for part in parts if part.get_content_type() in _RETURNED]
    if not (returned and (message_id := _message_id(returned[0]))):
        raise NoReport("It does not return the email's Message-ID. It may have been cut short.")
    blocks = list(_blocks(statuses[0]))
    about = TrackingEvent(
        message_id=message_id,
        at=_date(message, "Date"),
        reporter=next(filter(None, (_value(block, "Reporting-MTA") for block in blocks)), ""),
    )
    if not (found := [events for block in blocks if (events := _events(block, about))]):
        raise NoReport("It gives no recipient's status.")
    return found


def _own_parts(message: Message) -> Iterator[Message]:
    """Not those of an attached message: a bounce that someone forwards is no new bounce."""
    if message.get_content_maintype() == "multipart" and message.is_multipart():
        for part in _inside(message):
            yield from _own_parts(part)
    else:
        yield message


def _inside(part: Message) -> list[Message]:
    payload = part.get_payload()
    return [one for one in payload if isinstance(one, Message)] if part.is_multipart() else []


def _blocks(part: Message) -> Iterator[Message]:
    for block in _inside(part):
        yield block
        # The parser splits only the older of the two types into its blocks.
        yield from map(HeaderParser().parsestr, re.split(r"(?:\r?\n){2,}", _body(block)))


def _body(part: Message) -> str:
    data = part.get_payload(decode=True)
    return data.decode(errors="replace") if isinstance(data, bytes) else ""


def _message_id(part: Message) -> str:
    headers = next(iter(_inside(part)), None) or HeaderParser().parsestr(_body(part).lstrip())
    value = _header(headers, "Message-ID")
    if "<" not in value:
        return value
    return found[0] if (found := re.search(r"<[^<>]+>", value)) else ""


def _events(block: Message, about: TrackingEvent) -> list[TrackingEvent]:
    action = re.split(r"\W", _header(block, "Action").lower())[0]
    if action not in _OUTCOMES:
        return []
    status, diagnosis = _header(block, "Status"), _value(block, "Diagnostic-Code")
    event = replace(
        about,
        outcome=_OUTCOMES[action],
        at=_date(block, "Last-Attempt-Date") or about.at,
        reason=diagnosis if status.partition(" ")[0] in diagnosis else f"{status} {diagnosis}",
        permanent=blames_address(status, diagnosis, otherwise=False),
    )
    addresses = (_value(block, name) for name in ("Original-Recipient", "Final-Recipient"))
    return [replace(event, recipient=_unescaped(address)) for address in addresses if address]


def _unescaped(address: str) -> str:
    """An original recipient may come back in SMTP's own escapes (RFC 3461), for + and =."""
    return address.replace("+2B", "+").replace("+3D", "=")


def _header(block: Message, name: str) -> str:
    raw = (value for key, value in block.raw_items() if key.lower() == name.lower())
    return " ".join(next(raw, "").encode(errors="surrogateescape").decode(errors="replace").split())


def _value(block: Message, name: str) -> str:
    """Without its type, such as the `rfc822;` before an address."""
    return re.sub(r"^[\w-]+ ?; ?", "", _header(block, name))


def _date(block: Message, name: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(_header(block, name))
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
