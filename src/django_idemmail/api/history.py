"""Stored emails, as both protocols search and read them."""

from collections.abc import Mapping
from email.utils import parseaddr

from django.db.models import Exists, OuterRef, Q, QuerySet

from django_idemmail.accept.draft import search_form
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.message.addresses import mailbox
from django_idemmail.models import Email, FurtherRecipient
from django_idemmail.models.fields import storable


def bare(addresses: list[str]) -> list[str]:
    return [_bare(address) for address in addresses]


def _bare(address: str) -> str:
    try:
        return mailbox(address)
    except ValueError:  # History also holds what the backend could not send.
        return parseaddr(address)[1]


def to_recipient(text: str) -> Q:
    text = search_form(text.strip())
    further = FurtherRecipient.objects.filter(email_id=OuterRef("pk"), address__contains=text)
    return Q(recipient__contains=text) | Q(Exists(further))


def about(text: str) -> Q:
    return to_recipient(text) | Q(subject__icontains=storable(text.strip()))


def with_status(emails: QuerySet[Email], name: str, statuses: Mapping[str, Q]) -> QuerySet[Email]:
    if name not in statuses:
        raise ApiError(Cause.INVALID, f"status: Use one of {', '.join(statuses)}.")
    return emails.filter(statuses[name])
