"""The mail server's record says what arrived. The tables may only account for what did not."""

from collections import Counter, defaultdict

from django.db.models import Q

from campaign import report
from django_idemmail.models import Email, IdempotencyKey, Status

_TRACES = (Status.UNKNOWN, Status.HELD, Status.FAILED)


def unfinished(prefix):
    on_its_way = Q(due_at__isnull=False) | Q(status__in=[Status.HELD, Status.SENDING])
    return list(
        Email.objects.filter(on_its_way, subject__startswith=prefix).values_list(
            "subject", "status"
        )
    )


def judge(stage):
    journal, tally = stage.journal, report.Tally()

    def violation(kind, detail):
        tally.violations.append((kind, f"{stage.name}: {detail}"))

    copies = Counter(
        (entry["letter"], recipient)
        for entry in journal.entries("received")
        for recipient in entry["recipients"]
    )
    written = {entry["letter"] for entry in journal.entries("content")}
    history = defaultdict(list)
    for email in Email.objects.filter(subject__startswith=stage.prefix).defer("content"):
        history[email.subject].append(email)
        tally.unknown += email.status == Status.UNKNOWN
        if email.status == Status.UNKNOWN and email.subject not in written:
            violation(report.NEEDLESS_DOUBT, email.subject)

    accepted = journal.calls("accepted")
    for call in stage.calls:
        for letter in call.letters:
            tally.doors[stage.door.name] += 1
            counts = [copies[letter.name, recipient] for recipient in letter.recipients]
            about = f"{letter.name} ({call.keyed} key)"
            if max(counts) > 1:
                violation(report.DUPLICATE, f"{about} arrived {max(counts)} times")
            missing = [one for one in letter.recipients if not copies[letter.name, one]]
            traces = [_trace(history[letter.name], recipient) for recipient in missing]
            if not call.commits and any(counts):
                violation(report.PHANTOM, about)
            elif not call.commits:
                tally.fates["rolled back"] += 1
            elif not missing:
                tally.fates["arrived"] += 1
            elif all(traces):
                tally.fates[traces[0]] += 1
            elif call.name in accepted:
                statuses = [email.status for email in history[letter.name]]
                violation(report.LOST, f"{about} never reached {missing}; history has {statuses}")
            else:
                tally.fates["not accepted"] += 1

    for call in stage.outstanding():
        violation(report.STUCK, f"{call.name} is still refused")
    for subject, status in unfinished(stage.prefix):
        violation(report.STUCK, f"{subject} is still {status}")
    for key in IdempotencyKey.objects.filter(
        expires_at=None, email__subject__startswith=stage.prefix
    ):
        violation(report.STUCK, f"the key {key} will never expire")
    for entry in journal.entries("raised"):
        violation(report.RAISED, f"{entry['call']}\n{entry['error']}")

    faults = journal.entries("fault")
    tally.faults.update(fault["kind"] for fault in faults)
    tally.ambiguous_faults = sum(fault["doubts"] > 0 for fault in faults)
    excused = sum(fault["doubts"] for fault in faults)
    for _ in range(tally.unknown - excused):
        violation(report.UNEXPLAINED, f"{tally.unknown} are unknown; its faults explain {excused}")
    return tally


def _trace(emails, recipient):
    """How history accounts for a recipient who got nothing; None if it does not, or lies."""
    statuses = set()
    for email in emails:
        refused = email.status == Status.SENT and recipient in (email.refused or {})
        statuses.add(Status.FAILED if refused else email.status)
    if Status.SENT in statuses:
        return None
    return next((str(status) for status in _TRACES if status in statuses), None)
