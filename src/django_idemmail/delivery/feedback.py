"""What reports do to an email: they give its recipients' outcomes, and they end doubt.

A report that comes while the email is being sent waits in `Email.early_reports`, and is taken in
just after the attempt's result. So it makes no difference which of the two came first.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django_idemmail import clock, signals
from django_idemmail.conf import config
from django_idemmail.database import Database, sql, sqlite
from django_idemmail.delivery import doubt, reports, suppression
from django_idemmail.delivery.states import State
from django_idemmail.delivery.transitions import Transition, alike, move
from django_idemmail.models import Delivery, Email, Event, Report
from django_idemmail.models.email import search_form
from django_idemmail.models.report import latest_reports

_SIGNALS = {
    Delivery.DELIVERED.value: signals.email_delivered,
    Delivery.BOUNCED.value: signals.email_bounced,
    Delivery.COMPLAINED.value: signals.email_complained,
}
_BEST_TO_WORST = ["", *Delivery.values]
_MOST_UNCERTAIN = 100


@dataclass
class News:
    """What has changed. It is announced after the commit."""

    sent: list[Email] = field(default_factory=list)
    reports: list[tuple[Email, Report]] = field(default_factory=list)

    def announce(self) -> None:
        for email in self.sent:
            reports.announce(email, "")
        for email, report in self.reports:
            if signal := _SIGNALS.get(report.outcome):
                reports.tell(signal, result=reports.result_of(email), report=report)


def lock(db: Database, ids: Collection[UUID]) -> list[Email]:
    """In a transaction. In one order, so that two webhooks cannot deadlock."""
    emails = db.rows(Email).filter(pk__in=ids).defer("content").order_by("pk")
    sqlite.take_write_lock(db.connection)
    return list(emails.select_for_update())


def take_in(
    db: Database,
    given: Mapping[Email, Sequence[Report]],
    uncertain: Mapping[Email, Sequence[tuple[str, Report]]] = {},
) -> News:
    """For locked emails. A report with no outcome says only that the service took the email.

    An `uncertain` report is about a provider's id that the attempt under way may yet return.
    """
    news = News(reports=_store(db, given))
    proofs, waiting = {}, []
    for email in {**given, **uncertain}:
        found, state = given.get(email, ()), State.of(email)
        if state is State.SENDING:
            _keep_for_result(email, found, uncertain.get(email, ()))
            waiting.append(email)
        elif state in Transition.CONFIRM.sources and (proof := _proof(email, found)):
            proofs[email] = proof
    db.rows(Email).bulk_update(waiting, ["early_reports"])
    news.sent = list(proofs)
    _confirm(db, proofs)
    return news


def take_in_early(db: Database, email: Email) -> News:
    """For a locked email whose attempt has just ended."""
    if not email.early_reports:
        return News()
    ids = ["", *email.provider_id.split()]
    early = [_unpack(email, *rest) for about, *rest in email.early_reports if about in ids]
    db.rows(Email).filter(pk=email.pk).update(early_reports=None)
    email.early_reports = None
    return take_in(db, {email: early})


def _keep_for_result(
    email: Email, certain: Iterable[Report], uncertain: Iterable[tuple[str, Report]]
) -> None:
    kept = email.early_reports or []
    # The outcomes of the certain ones are stored already.
    entries = [_pack("", Report(recipient=r.recipient, reporter=r.reporter)) for r in certain]
    entries += [_pack(*pair) for pair in uncertain][: max(_MOST_UNCERTAIN - len(kept), 0)]
    email.early_reports = [list(one) for one in dict.fromkeys(map(tuple, [*kept, *entries]))]


def _pack(provider_id: str, report: Report) -> list[Any]:
    at = report.at and report.at.timestamp()
    facts = (report.recipient, report.outcome, report.reason, report.permanent, report.reporter)
    return [provider_id, at, *facts]


def _unpack(email: Email, at: float | None, *facts: Any) -> Report:
    names = ("recipient", "outcome", "reason", "permanent", "reporter")
    moment = None if at is None else clock.at(at)
    return Report(email_id=email.pk, at=moment, **dict(zip(names, facts, strict=True)))


def _proof(email: Email, found: Iterable[Report]) -> Report | None:
    """Once some recipients have the email, the doubt is about the others."""
    doubtful = set(map(search_form, email.pending or ())) if email.sent_at else None
    return next((one for one in found if not doubtful or one.recipient in doubtful), None)


def _confirm(db: Database, proofs: Mapping[Email, Report]) -> None:
    steps = []
    for email, proof in proofs.items():
        if (refused := doubt.still_refused(email)) != (email.refused or None):
            db.rows(Email).filter(pk=email.pk).update(refused=refused)
        step = Event(email_id=email.pk, kind=Event.Kind.CONFIRMED, detail=proof.reporter)
        step.service = email.service
        steps.append(step)
    expired = [email.pk for email in proofs if doubt.content_has_expired(email)]
    db.rows(Email).filter(pk__in=expired).update(content=None)
    # Dated by the attempt, so that it is not taken for a sign that the service is up now.
    sent_at = sql.Statement("COALESCE(sent_at, doubted_at, created_at)")
    values: dict[str, Any] = {"sent_at": sent_at, "doubted_at": None, "pending": None}
    for kind in set(map(alike, proofs)):
        first, *rest = (email for email in proofs if alike(email) == kind)
        # The token stays, so that a late owner can still add the provider's id.
        move(db, first, Transition.CONFIRM, along=rest, early_reports=[], **values)
    sql.insert(db.connection, steps)
    for email in proofs:
        del email.sent_at  # It is read again if anyone asks.


def _store(db: Database, given: Mapping[Email, Sequence[Report]]) -> list[tuple[Email, Report]]:
    """Return the outcomes that had not been reported before."""
    outcomes = {email: [one for one in found if one.outcome] for email, found in given.items()}
    if not (outcomes := {email: found for email, found in outcomes.items() if found}):
        return []
    # Only these recipients' rows: an email may have thousands, with an event for each.
    named = {report.recipient for found in outcomes.values() for report in found}
    rows = _read(db.rows(Report).filter(email__in=outcomes, recipient__in=named))
    new, changed, to_suppress, worst, improved = [], {}, [], {}, []
    for email, found in outcomes.items():
        own = rows[email.pk]
        were_worst = _worst(own.values()) == email.delivery
        for report in found:
            row = own.setdefault((report.recipient, report.outcome), report)
            if _suppresses(report) and (row is report or not _suppresses(row)):
                to_suppress.append((email, report))
            if row is report:
                new.append((email, report))
            elif _merge(row, report) and row.pk:
                changed[row.pk] = row
        worst[email] = max(now := _worst(own.values()), email.delivery, key=_BEST_TO_WORST.index)
        if were_worst and now != worst[email]:
            improved.append(email)
    db.rows(Report).filter(pk__in=changed).delete()
    sql.insert(db.connection, [*(report for _, report in new), *changed.values()])
    everyones = _read(db.rows(Report).filter(email__in=improved))
    _set_delivery(db, worst | {email: _worst(everyones[email.pk].values()) for email in improved})
    suppression.add_reported(db, to_suppress)
    return new


def _read(found: Iterable[Report]) -> dict[UUID, dict[tuple[str, str], Report]]:
    """By email, and then by recipient and outcome."""
    rows: dict[UUID, dict[tuple[str, str], Report]] = defaultdict(dict)
    for row in found:
        rows[row.email_id][row.recipient, row.outcome] = row
    return rows


def _worst(found: Iterable[Report]) -> str:
    latest = (one.outcome for one in latest_reports(found).values())
    return max(latest, key=_BEST_TO_WORST.index, default="")


def _set_delivery(db: Database, deliveries: Mapping[Email, str]) -> None:
    changes = defaultdict(list)
    for email, delivery in deliveries.items():
        if delivery != email.delivery:
            email.delivery = delivery
            changes[delivery].append(email.pk)
    for delivery, ids in changes.items():
        db.rows(Email).filter(pk__in=ids).update(delivery=delivery)


def _merge(row: Report, repeat: Report) -> bool:
    """Whether the repeat adds anything."""
    later, harder = repeat.standing > row.standing, repeat.permanent and not row.permanent
    if later:
        row.at, row.reason, row.reporter = repeat.at, repeat.reason, repeat.reporter
    row.permanent |= repeat.permanent
    return later or harder


def _suppresses(report: Report) -> bool:
    for_good = report.permanent or report.outcome == Delivery.COMPLAINED
    return for_good and report.outcome in config().suppress_on
