"""Each recipient gets one copy, from all services together, or history says why not."""

from collections import Counter

from campaign.tally import DUPLICATE, LOST, PHANTOM, WRONG_OUTCOME
from django_idemmail.models import Status

_TRACES = (Status.UNKNOWN, Status.HELD, Status.FAILED)


def check_copies(stage, history, tally):
    copies = Counter(
        (entry["letter"], recipient)
        for entry in stage.journal.entries("received")
        for recipient in entry["recipients"]
    )
    accepted = stage.journal.calls("accepted")
    for call in stage.calls:
        for letter in call.letters:
            tally.doors[stage.door.name] += 1
            counts = {one: copies.pop((letter.name, one), 0) for one in letter.recipients}
            about = f"{letter.name} ({call.keyed} key)"
            if (most := max(counts.values())) > 1:
                tally.violate(DUPLICATE, f"{about} arrived {most} times")
            missing = [one for one, count in counts.items() if not count]
            traces = [_trace(history[letter.name], recipient) for recipient in missing]
            if not call.commits and most:
                tally.violate(PHANTOM, about)
            elif not call.commits:
                tally.fates["rolled back"] += 1
            elif not missing:
                tally.fates["arrived"] += 1
            elif all(traces):
                tally.fates[traces[0]] += 1
            elif call.name in accepted:
                statuses = [email.status for email in history[letter.name]]
                tally.violate(LOST, f"{about} never reached {missing}; history has {statuses}")
            else:
                tally.fates["not accepted"] += 1
    # Such as content under another email's envelope, or an envelope that was ended with no content.
    for letter, recipient in copies:
        tally.violate(PHANTOM, f"{recipient} got {letter!r}")


def _trace(emails, recipient):
    """How history accounts for a recipient who got nothing; None if it does not, or lies."""
    statuses = set()
    for email in emails:
        refused = email.status == Status.SENT and recipient in (email.refused or {})
        statuses.add(Status.FAILED if refused else email.status)
    if Status.SENT in statuses:
        return None
    return next((str(status) for status in _TRACES if status in statuses), None)


def check_outcomes(stage, history, tally):
    """However its events came, an email shows the last of them."""
    for entry in stage.journal.entries("outcome"):
        # A guessed key sends without a row while the database is down.
        emails = [one for one in history[entry["letter"]] if one.pk.hex == entry["email_id"]]
        for email in emails:
            if (email.status, email.delivery) != (Status.SENT, entry["outcome"]):
                shown = f"{email.status}, {email.delivery or 'with no outcome'}"
                tally.violate(WRONG_OUTCOME, f"{email.subject} is {shown}, not {entry['outcome']}")
