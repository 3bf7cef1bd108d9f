"""Every `unknown` email is counted by what its server knows. Most kinds are violations."""

from campaign.tally import NEEDLESS_DOUBT, UNEXPLAINED, UNSETTLED, Means, Truth
from django_idemmail.models import Status

_MOST_STORIES = 10


def check(stage, history, tally):
    journal = stage.journal
    services = {service.name: service for service in stage.services}
    written = {entry["letter"] for entry in journal.entries("content")}
    rejected = {entry["email_id"] for entry in journal.entries("rejected")}
    taken = {(one["letter"], to) for one in journal.entries("received") for to in one["recipients"]}
    recipients = {letter.name: letter.recipients for letter in stage.letters}

    doubtful = [one for row in history.values() for one in row if one.status == Status.UNKNOWN]
    for email in doubtful:
        letter, service = email.subject, services.get(email.service, stage.services[0])
        if any((letter, to) in taken for to in email.pending or recipients[letter]):
            truth = Truth.TAKEN
        elif service.takes_keys and email.pk.hex in rejected:
            truth = Truth.REJECTED
        else:
            truth = Truth.DROPPED if letter in written else Truth.UNWRITTEN
        means = _means(stage, email, service)
        tally.unknown[means, truth] += 1
        if kind := violation(means, truth, holds_back_last_byte=service.holds_back_last_byte):
            tally.violate(kind, f"{truth} at {service.name}: {_story(email)}")

    faults = journal.entries("fault")
    tally.ambiguous_faults = sum(fault["doubts"] > 0 for fault in faults)
    ours = [one for one in Means if one is not Means.RELEASE]
    for truths, causes in (
        (tuple(Truth), faults),
        ([Truth.UNWRITTEN], [fault for fault in faults if fault["unseen"]]),
    ):
        unknown, excused = tally.count_unknown(ours, truths), sum(one["doubts"] for one in causes)
        if unknown > excused:
            stories = "\n".join(map(_story, doubtful[:_MOST_STORIES]))
            tally.violate(UNEXPLAINED, f"its faults explain {excused} of {unknown}:\n{stories}")


def _story(email):
    return (
        f"{email.subject}, after {list(email.events.order_by('pk').values_list('kind', 'detail'))}"
    )


def _means(stage, email, service):
    if email.pk in stage.left_by_the_release:
        return Means.RELEASE
    if service.takes_keys:
        return Means.KEYS
    return Means.EVENTS if stage.site.setup.events else Means.NONE


def violation(means, truth, *, holds_back_last_byte):
    """None where nothing that the site was told could have shown the truth."""
    if means is Means.RELEASE:  # It recorded no point of no return.
        return None
    if means is Means.KEYS:  # A rejection does not say whether the key was looked up first.
        return None if truth is Truth.REJECTED else UNSETTLED
    if means is Means.EVENTS and truth is Truth.TAKEN:  # No event comes for any other.
        return UNSETTLED
    return NEEDLESS_DOUBT if truth is Truth.UNWRITTEN and holds_back_last_byte else None
