"""The statuses of each protocol, and which emails have them."""

from django.db.models import Q

from django_idemmail.delivery.suppression import SUPPRESSED
from django_idemmail.models import Delivery, Email, Status

# For a status that a protocol documents and that no email has here.
_NONE = Q(pk__in=[])
_WAITING = [Status.QUEUED, Status.SENDING]
_UNTRIED = Q(status=Status.QUEUED, attempts=0) | Q(status=Status.SENDING, attempts__lte=1)
_SUPPRESSED = Q(status=Status.FAILED, attempts=0, refused__isnull=False) & Q(
    refused__icontains=SUPPRESSED
)


def _sent(*deliveries: str) -> Q:
    return Q(status=Status.SENT, delivery__in=deliveries)


# Neither protocol has "unknown", but each of their own statuses would be a guess.
EMAILIT = {
    "accepted": _UNTRIED,
    "attempted": Q(status__in=_WAITING) & ~_UNTRIED | _sent(Delivery.DEFERRED),
    "delivered": _sent("", Delivery.DELIVERED),  # It has no word for "sent".
    "failed": Q(status=Status.FAILED) & ~_SUPPRESSED,
    "suppressed": _SUPPRESSED,
    **{name: Q(status=name) for name in ("scheduled", "held", "canceled", "unknown")},
    **{name: _sent(name) for name in ("bounced", "complained")},
    **dict.fromkeys(("rejected", "loaded", "clicked", "received"), _NONE),
}
FRONTMAIL = {
    "queued": Q(status__in=[Status.QUEUED, Status.SCHEDULED]),
    "held_service_error": Q(status=Status.HELD),
    "discarded": Q(status=Status.CANCELED),
    **{name: Q(status=name) for name in ("sending", "failed", "unknown")},
    "sent": _sent("", Delivery.DEFERRED),
    **{name: _sent(name) for name in ("delivered", "bounced", "complained")},
    "held": _NONE,
}
_FRONTMAIL_NAMES = {
    Status.SCHEDULED.value: "queued",
    Status.HELD.value: "held_service_error",
    Status.CANCELED.value: "discarded",
}


def in_emailit(email: Email) -> str:
    if email.status in _WAITING:
        return "attempted" if email.attempts > (email.status == Status.SENDING) else "accepted"
    if email.status == Status.SENT:
        return "attempted" if email.delivery == Delivery.DEFERRED else email.delivery or "delivered"
    untried = email.status == Status.FAILED and not email.attempts
    return "suppressed" if untried and SUPPRESSED in str(email.refused) else str(email.status)


def in_frontmail(email: Email) -> str:
    if email.status == Status.SENT and email.delivery not in ("", Delivery.DEFERRED):
        return email.delivery
    return _FRONTMAIL_NAMES.get(email.status, str(email.status))
