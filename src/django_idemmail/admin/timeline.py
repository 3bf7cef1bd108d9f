"""An email's history in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, takewhile

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from django_idemmail.database import Database
from django_idemmail.message.addresses import mailbox
from django_idemmail.models import Delivery, Email, Event, Report, Source, Status
from django_idemmail.models.email import search_form
from django_idemmail.models.report import latest_reports

# A held email may have probed its service thousands of times: show how it began and ended.
_AT_EACH_END = 40
_REPORTS_IN_VERDICT = 3

Kind = Event.Kind
_SHOWN_SENT = (Kind.ACCEPTED, Kind.MARKED_SENT, Kind.CONFIRMED)
_BY_SERVICE: dict[str, tuple[str, object]] = {
    Kind.ACCEPTED: (Status.SENT, gettext_lazy("“%(service)s” accepted it.")),
    Kind.DEFERRED: (Status.HELD, gettext_lazy("“%(service)s” refused it for now.")),
    Kind.UNREACHABLE: (Status.HELD, gettext_lazy("“%(service)s” could not be reached.")),
    Kind.DENIED: (Status.FAILED, gettext_lazy("“%(service)s” denied access.")),
    Kind.REJECTED: (Status.FAILED, gettext_lazy("“%(service)s” rejected it.")),
    Kind.BLOCKED: (Status.FAILED, gettext_lazy("It was stopped before sending.")),
    Kind.AMBIGUOUS: (
        Status.UNKNOWN,
        gettext_lazy("“%(service)s” gave no clear answer, and may have taken it."),
    ),
    Kind.FAILOVER: (Status.QUEUED, gettext_lazy("It moved to the next service, “%(service)s”.")),
    Kind.HELD: (Status.HELD, gettext_lazy("It was held until “%(service)s” is back.")),
    Kind.LAPSED: (
        Status.UNKNOWN,
        gettext_lazy("The process that was handing it to “%(service)s” went silent."),
    ),
    Kind.CONFIRMED: (Status.SENT, gettext_lazy("A report showed that “%(service)s” had taken it.")),
    Kind.REDIRECTED: (
        Status.QUEUED,
        gettext_lazy("REDIRECT_TO put another address in the place of its recipients."),
    ),
    Kind.TAKEN_OVER: (
        Status.FAILED,
        gettext_lazy("It had not left when a retry with its key took its place."),
    ),
}
BY_PERSON: dict[str, tuple[str, object]] = {
    Kind.RESENT: (Status.QUEUED, gettext_lazy("%(who)s resent it.")),
    Kind.MARKED_SENT: (Status.SENT, gettext_lazy("%(who)s marked it as sent.")),
    Kind.NOT_SENT: (Status.FAILED, gettext_lazy("%(who)s closed it as not sent.")),
    Kind.KEY_RELEASED: ("repeated", gettext_lazy("%(who)s released its key.")),
    Kind.COPIED: (Status.QUEUED, gettext_lazy("%(who)s queued a copy of it.")),
    Kind.IS_COPY: (Status.QUEUED, gettext_lazy("%(who)s made it as a copy of another email.")),
    Kind.CANCELED: (Status.CANCELED, gettext_lazy("%(who)s canceled it.")),
    Kind.RELEASED: (Status.QUEUED, gettext_lazy("%(who)s released it.")),
}
_VERDICTS: dict[str, object] = {
    Status.QUEUED: gettext_lazy("Not sent yet. It is waiting for its next attempt."),
    Status.SCHEDULED: gettext_lazy("Not sent yet. It is waiting for its time."),
    Status.SENDING: gettext_lazy("It is being handed to “%(service)s”."),
    Status.SENT: gettext_lazy("“%(service)s” took it for delivery."),
    Status.HELD: gettext_lazy(
        "Not sent yet. “%(service)s” is down; it goes out when that is back."
    ),
    Status.FAILED: gettext_lazy("It was not sent, and will not be tried again."),
    Status.UNKNOWN: gettext_lazy(
        "It may or may not have been sent. Ask the recipient, or look for its Message-ID in the "
        "log of “%(service)s”. Then resend it, mark it as sent or close it as not sent."
    ),
    Status.CANCELED: gettext_lazy("It was canceled before it went out."),
}
_REPORTED: dict[str, tuple[str, object]] = {
    Delivery.DELIVERED: (Status.SENT, gettext_lazy("It was delivered to %(to)s.")),
    Delivery.DEFERRED: (Status.HELD, gettext_lazy("Its delivery to %(to)s was delayed.")),
    Delivery.BOUNCED: (Status.FAILED, gettext_lazy("It could not be delivered to %(to)s.")),
    Delivery.COMPLAINED: (Status.FAILED, gettext_lazy("%(to)s reported it as spam.")),
}


@dataclass(frozen=True)
class Step:
    at: datetime
    tone: str
    """The status whose colour it takes."""
    text: str
    reply: str = ""
    times: int = 1
    until: datetime | None = None


@dataclass(frozen=True)
class Recipient:
    role: str
    address: str
    refusal: str
    pending: bool
    report: Report | None = None

    @property
    def outcome(self) -> tuple[str, object] | None:
        return outcome(self.report.outcome) if self.report else None


class Timeline:
    def __init__(self, db: Database, email: Email) -> None:
        self.email = email
        events = db.rows(Event).filter(email=email)
        # Sorted by time: by id, a database may walk through every other email's events.
        self._first = list(events.order_by("at", "pk")[:_AT_EACH_END])
        last = list(events.order_by("-at", "-pk")[:_AT_EACH_END])
        self._last = [event for event in reversed(last) if event not in self._first]
        self._events = self._first + self._last
        self._skipped = events.count() - len(self._events)
        self.reports = list(db.rows(Report).filter(email=email)) if email.delivery else []
        self._kinds = {event.kind for event in self._events}

    @property
    def verdict(self) -> str:
        email = self.email
        text = str(_VERDICTS[email.status])
        if email.status == Status.SENT and self._worst_reports:
            return " ".join(_reported(one).text for one in self._worst_reports)
        if email.status == Status.SENT and Kind.MARKED_SENT in self._kinds:
            text = _("The service never confirmed it, but a person has marked it as sent.")
        elif email.status == Status.FAILED and Kind.NOT_SENT in self._since_last_resend:
            text = _("The service never confirmed it, and a person has closed it as not sent.")
        elif email.status == Status.SENT and email.refused:
            text = _("“%(service)s” took it, but not for every recipient.")
        elif email.status == Status.QUEUED and email.doubted_at:
            text = _("An earlier attempt may have got through. It is waiting for another.")
        return text % {"service": email.service}

    @property
    def _worst_reports(self) -> list[Report]:
        latest = latest_reports(self.reports).values()
        return [one for one in latest if one.outcome == self.email.delivery][:_REPORTS_IN_VERDICT]

    @property
    def _since_last_resend(self) -> list[str]:
        kinds = (event.kind for event in reversed(self._events))
        return list(takewhile(lambda kind: kind != Kind.RESENT, kinds))

    @property
    def reason(self) -> str:
        """The latest reply, while somebody has not got the email."""
        if self.email.status == Status.SENT:
            refused = (self.email.refused or {}).items()
            lines = [f"{box}: {code} {text}" for box, (code, text) in refused]
            if self.email.delivery != Delivery.DELIVERED:
                lines += [f"{r.recipient}: {r.reason}" for r in self._worst_reports if r.reason]
            return "\n".join(lines)
        if self.email.status == Status.CANCELED:
            return ""
        attempts = [event for event in self._events if event.kind in _BY_SERVICE]
        return attempts[-1].detail if attempts else ""

    @property
    def steps(self) -> list[Step]:
        email = self.email
        past = [*_fold(self._first), *self._gap(), *_fold(self._last), *self._from_columns()]
        past += map(_reported, self.reports)
        if email.original_id:
            origin = _("It was created as a forward.")
        elif email.source == Source.BACKEND:
            origin = _("It was handed over by Django.")
        else:
            origin = _("It came in through the %(api)s.") % {"api": email.get_source_display()}
        steps = sorted(past, key=lambda step: step.at)
        if Kind.IS_COPY not in self._kinds:
            steps.insert(0, Step(email.created_at, Status.QUEUED, origin))
        if email.due_at and email.status != Status.SENDING:
            steps.append(
                Step(max(email.due_at, steps[-1].at), "future", _("The next attempt is due."))
            )
        return steps

    def _gap(self) -> Iterator[Step]:
        if (count := self._skipped) > 0:
            text = ngettext(
                "%(n)d more step is not shown.", "%(n)d more steps are not shown.", count
            )
            yield Step(self._first[-1].at, "future", text % {"n": count})

    def _from_columns(self) -> Iterator[Step]:
        email = self.email
        if email.sent_at and self._kinds.isdisjoint(_SHOWN_SENT):
            yield _step(Event(at=email.sent_at, kind=Kind.ACCEPTED, service=email.service))
        if email.repeated_at:
            held_back = ngettext(
                "%(n)d repeat was held back.",
                "%(n)d repeats were held back, the last of them at this time.",
                email.repeats,
            ) % {"n": email.repeats}
            if differing := email.differing_repeats:
                content = ngettext(
                    "%(n)d had other content, which was not sent.",
                    "%(n)d had other content, which was not sent.",
                    differing,
                ) % {"n": differing}
            else:
                content = _("The content was the same.")
            yield Step(email.repeated_at, "repeated", f"{held_back} {content}")


def _step(event: Event, times: int = 1, until: datetime | None = None) -> Step:
    tone, text = BY_PERSON.get(event.kind) or _BY_SERVICE[event.kind]
    words = str(text) % {"service": event.service, "who": event.detail or _("A program")}
    reply = "" if event.kind in BY_PERSON else event.detail
    return Step(event.at, tone, words, reply, times, until)


def _reported(report: Report) -> Step:
    """At the time that it came, since the reporter's clock is not ours."""
    tone, text = _REPORTED[report.outcome]
    return Step(report.created_at, tone, str(text) % {"to": report.recipient}, report.reason)


def outcome(delivery: str) -> tuple[str, object]:
    return _REPORTED[delivery][0], Delivery(delivery).label


def _fold(events: list[Event]) -> Iterator[Step]:
    for _same, group in groupby(events, lambda event: (event.kind, event.service, event.detail)):
        run = list(group)
        yield _step(run[0], len(run), run[-1].at)


def standing(email: Email) -> tuple[str, object]:
    """The tone and the words of an email's badge."""
    bad_news = email.delivery not in ("", Delivery.DELIVERED)
    if email.status == Status.SENT and email.refused and not bad_news:
        return Status.HELD, _("Partly sent")
    if email.status == Status.SENT and email.delivery:
        return outcome(email.delivery)
    return email.status, Status(email.status).label


def recipients(email: Email, reports: list[Report]) -> list[Recipient]:
    latest = latest_reports(reports)
    refused = {box: f"{code} {text}" for box, (code, text) in (email.refused or {}).items()}
    pending = set(email.pending or ()) if email.due_at else set()
    listed, named = [], set()
    for role, label in [("to", _("To")), ("cc", _("Cc")), ("bcc", _("Bcc"))]:
        for address in email.addresses.get(role, ()):
            try:
                box = mailbox(address)
            except ValueError:  # A message's own recipients() may have left it out.
                box = address
            named.add(box)
            report = latest.get(search_form(box))
            listed.append(Recipient(label, address, refused.get(box, ""), box in pending, report))
    unnamed = [box for box in refused if box not in named]
    return listed + [Recipient(_("Bcc"), box, refused[box], box in pending) for box in unnamed]
