"""The statuses of each protocol, and which emails have them."""

from django.db.models import Q

from django_idemmail.models import Email, Status

# For a status that a protocol documents and that no email has here.
_NONE = Q(pk__in=[])
_WAITING = [Status.QUEUED, Status.SENDING]
_UNTRIED = Q(status=Status.QUEUED, attempts=0) | Q(status=Status.SENDING, attempts__lte=1)

# Neither protocol has "unknown", but each of their own statuses would be a guess.
EMAILIT = {
    "accepted": _UNTRIED,
    "attempted": Q(status__in=_WAITING) & ~_UNTRIED,
    "delivered": Q(status=Status.SENT),
    **{name: Q(status=name) for name in ("scheduled", "held", "failed", "canceled", "unknown")},
    **dict.fromkeys(("bounced", "complained", "rejected", "suppressed"), _NONE),
    **dict.fromkeys(("loaded", "clicked", "received"), _NONE),
}
FRONTMAIL = {
    "queued": Q(status__in=[Status.QUEUED, Status.SCHEDULED]),
    "held_service_error": Q(status=Status.HELD),
    "discarded": Q(status=Status.CANCELED),
    **{name: Q(status=name) for name in ("sending", "sent", "failed", "unknown")},
    **dict.fromkeys(("delivered", "bounced", "complained", "held"), _NONE),
}
_FRONTMAIL_NAMES = {
    Status.SCHEDULED.value: "queued",
    Status.HELD.value: "held_service_error",
    Status.CANCELED.value: "discarded",
}


def in_emailit(email: Email) -> str:
    if email.status in _WAITING:
        return "attempted" if email.attempts > (email.status == Status.SENDING) else "accepted"
    return "delivered" if email.status == Status.SENT else str(email.status)


def in_frontmail(email: Email) -> str:
    return _FRONTMAIL_NAMES.get(email.status, str(email.status))
