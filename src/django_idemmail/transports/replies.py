"""Whose fault a refusal is, by the codes and words of SMTP and HTTP."""

import re
import smtplib
from collections.abc import Mapping, Sequence
from enum import Enum, auto

from django.utils.encoding import force_str

from django_idemmail.transports.attempt import Fault, Outcome, Verdict

SMTPReply = tuple[int, bytes]


class Stage(Enum):
    """What an SMTP reply answers."""

    SENDER = auto()
    RECIPIENT = auto()
    CONTENT = auto()


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_ENHANCED_CODE = re.compile(r"#?[45](\.\d{1,3}\.\d{1,3})\b[ :]*")  # RFC 3463.
_CONNECTIONS = _words(r"too many .*connections", r"connections? limit")
_RECIPIENTS = _words(r"too many recipients", r"recipient count exceeds")
_ACCOUNT = _words(
    r"^access denied",
    r"client host rejected",
    r"relay(ing)? (access )?(denied|not permitted|not allowed)",
    r"unable to relay",
    r"daily [a-z ]{0,20}(limit|quota)",
    r"SubmissionQuotaExceeded",
    r"sending (is )?(paused|suspended)",
)
_THROTTLED = _words(r"throttl", r"rate limit", r"rate exceeded", r"too many messages")
_MAILBOX = _words(r"mailbox", r"over quota")
_SUPPRESSED = _words(r"suppress", r"inactive recipient")
_UNWANTED = _words(r"spam", r"virus", r"content")
_SENDER = _words(r"sender", r"not verified")
_QUEUE_IDS = [
    re.compile(r"queued as:? <?([^\s>]+)", re.IGNORECASE),  # Postfix, SendGrid, Emailit.
    re.compile(r"\bid=(\S+)"),  # Exim.
    re.compile(r"^Ok (\S{20,})$"),  # Amazon SES.
    re.compile(r"(\S*\d\S*[a-z]\S*) Message accepted for delivery", re.IGNORECASE),  # Sendmail.
    re.compile(r"(\S+) - gsmtp$"),  # Gmail.
]
_HTTP_FAULTS = {
    # These fit every email alike: the key, the credit or the address needs mending.
    **dict.fromkeys((301, 307, 308, 401, 402, 405, 407), Fault.ACCOUNT),
    403: Fault.POLICY,
    404: Fault.POLICY,
    429: Fault.LOAD,
}


def http_fault(status: int) -> Fault:
    # A 5xx may come after the email was taken, and so may a 302 or an unreadable success.
    return _HTTP_FAULTS.get(status, Fault.MESSAGE if status // 100 == 4 else Fault.UNKNOWN)


def smtp_fault(reply: SMTPReply, stage: Stage) -> Fault:
    code, text = reply[0], _words_of(reply)
    enhanced = _ENHANCED_CODE.match(text)
    # An address may hold any of the words that are looked for.
    words = re.sub(r"[^\s@]*@\S*", "", text[enhanced.end() if enhanced else 0 :][:1000])
    detail = enhanced[1] if enhanced else ""
    if not 400 <= code < 600:
        return Fault.UNKNOWN if stage is Stage.CONTENT else Fault.PASSING
    if refuses_a_connection_too_many(code, words):
        return Fault.CONNECTION_LIMIT
    if stage is not Stage.SENDER and (_RECIPIENTS.search(words) or detail == ".5.3"):
        return Fault.RECIPIENT_LIMIT
    about_mailbox = stage is Stage.RECIPIENT and (
        detail.startswith(".2.") or (not detail.startswith(".7.") and _MAILBOX.search(words))
    )
    if about_mailbox:
        return Fault.PASSING if code < 500 else Fault.RECIPIENT
    if code in (530, 535) or (code, detail) == (550, ".4.5") or _ACCOUNT.search(words):
        return Fault.ACCOUNT
    if stage is Stage.RECIPIENT and code in (452, 552) and not detail:
        return Fault.RECIPIENT_LIMIT  # RFC 5321, 4.5.3.1.10.
    if code >= 500:
        return _lasting_fault(code, detail, words, stage)
    if code in (432, 452) or _THROTTLED.search(words):
        return Fault.LOAD
    return Fault.OUTAGE if code == 421 and stage is Stage.SENDER else Fault.PASSING


def _lasting_fault(code: int, detail: str, words: str, stage: Stage) -> Fault:
    if _SUPPRESSED.search(words):
        return Fault.RECIPIENT
    if code == 552 or detail == ".3.4" or (stage is Stage.CONTENT and _UNWANTED.search(words)):
        return Fault.MESSAGE
    about_sender = stage is Stage.SENDER or detail in (".1.7", ".1.8") or _SENDER.search(words)
    if about_sender or detail.startswith(".7."):
        return Fault.POLICY
    return Fault.RECIPIENT if stage is Stage.RECIPIENT or detail == ".1.1" else Fault.MESSAGE


def refuses_a_connection_too_many(code: int, text: bytes | str) -> bool:
    return code // 100 == 4 and bool(_CONNECTIONS.search(force_str(text, errors="replace")))


def smtp_refusal(reply: SMTPReply, stage: Stage, error: BaseException) -> Outcome:
    return Outcome.of(smtp_fault(reply, stage), error, reply=smtp_text(reply))


def all_refused(replies: Mapping[str, SMTPReply], error: BaseException | None = None) -> Outcome:
    """The server took none of the recipients."""
    error = error or smtplib.SMTPRecipientsRefused(dict(replies))
    if not replies:
        return Outcome.of(Fault.RECIPIENT, error)
    # Worth retrying if it is for any of them; and a refused person is nobody else's to mail.
    faults = {mailbox: smtp_fault(reply, Stage.RECIPIENT) for mailbox, reply in replies.items()}
    first = min(replies, key=lambda one: (replies[one][0] // 100, faults[one] != Fault.RECIPIENT))
    fault, reply = faults[first], replies[first]
    if fault is Fault.RECIPIENT_LIMIT:  # Even one is too many, so fewer would not help.
        fault = Fault.LOAD if reply[0] < 500 else Fault.RECIPIENT
    personal = fault in (Fault.RECIPIENT, Fault.POLICY, Fault.PASSING)
    refused = _readable(replies) if personal else {}
    return Outcome.of(fault, error, reply=smtp_text(reply), refused=refused)


def smtp_acceptance(
    refused: Mapping[str, SMTPReply], unasked: Sequence[str], final: SMTPReply | None = None
) -> Outcome:
    """The server took the email for some recipients."""
    no_room = over_the_limit(refused)
    words = _words_of(final)[:2000] if final else ""
    ids = (pattern.findall(words) for pattern in _QUEUE_IDS)
    return Outcome(
        Verdict.ACCEPTED,
        reply=smtp_text(final) if final else "",
        refused=_readable({one: reply for one, reply in refused.items() if one not in no_room}),
        left_over=(*no_room, *unasked),
        provider_id=" ".join(next(filter(None, ids), [])),
    )


def over_the_limit(refused: Mapping[str, SMTPReply]) -> list[str]:
    return [
        mailbox
        for mailbox, reply in refused.items()
        if smtp_fault(reply, Stage.RECIPIENT) is Fault.RECIPIENT_LIMIT
    ]


def smtp_text(reply: SMTPReply) -> str:
    return f"{reply[0]} {_words_of(reply)}"


def _words_of(reply: SMTPReply) -> str:
    return force_str(reply[1], errors="replace")


def _readable(replies: Mapping[str, SMTPReply]) -> dict[str, tuple[int, str]]:
    return {one: (reply[0], _words_of(reply)[:500]) for one, reply in replies.items()}
