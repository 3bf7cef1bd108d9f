"""A new email with the content of a finished one, for someone who says that it never came."""

from dataclasses import replace
from datetime import UTC, datetime
from email.utils import format_datetime
from uuid import UUID

from django.db.models import F, Q

from django_idemmail.accept import intake
from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.database import Database, sql
from django_idemmail.delivery import decisions, storage
from django_idemmail.delivery.services import route_for
from django_idemmail.message.addresses import mailbox
from django_idemmail.message.content import Content
from django_idemmail.models import Email, Event, Status

_INHERITED = ("workspace_id", "source", "template_id", "meta", "about")
_OWN_HEADERS = {"date", "message-id", "to", "cc", "bcc"}
# Anymail's attributes that hold a value for each recipient.
_BY_RECIPIENT = ("merge_data", "merge_metadata", "merge_headers")


def copyable() -> Q:
    return Q(status__in=[Status.SENT, Status.FAILED]) & storage.has_content()


def send_copy(email: Email, to: list[str], by: str, *, copy_id: UUID, later: bool = False) -> bool:
    """Queue a copy, which has no key and costs no credit.

    False if the email cannot be copied, or `copy_id` exists: so a double click makes one.
    Raises what a send raises for a message that is malformed or refused locally.
    """
    db = Database()
    emails = db.rows(Email)
    with db.atomic():
        # A write, so that a second click waits here, and the purge leaves the content.
        kept = emails.filter(copyable(), pk=email.pk).update(finished_at=F("finished_at"))
        if not kept or emails.filter(pk=copy_id).exists():
            return False
        content = storage.load(db, email)
        assert content
        columns = {name: getattr(email, name) for name in _INHERITED}
        columns.update(id=copy_id, original_id=email.pk)
        copy = Outgoing(_readdressed(content, to, copy_id), route_for(email.mailer), **columns)
        copy.queue()
        if isinstance(refusal := intake.accept(db, [copy])[0], Exception):
            raise refusal
        steps = [(email.pk, Event.Kind.COPIED), (copy_id, Event.Kind.IS_COPY)]
        sql.insert(db.connection, [Event(email_id=pk, kind=kind, detail=by) for pk, kind in steps])
    decisions.hand_off(db, copy.email, later=later)
    return True


def _readdressed(content: Content, to: list[str], copy_id: UUID) -> Content:
    copy = replace(content, to=to, cc=[], bcc=[], recipients=to)
    if content.sealed:  # Its bytes may be signed, so only the envelope changes.
        return copy
    # Mailboxes drop a message whose id they have seen, even one that is in the spam folder.
    domain = content.message_id.rpartition("@")[2].strip("<> ")
    copy.message_id, copy.date = f"<{copy_id.hex}@{domain}>", format_datetime(datetime.now(UTC))
    copy.headers = {k: v for k, v in content.headers.items() if k.lower() not in _OWN_HEADERS}
    copy.extras = dict(content.extras)
    for name in _BY_RECIPIENT:
        if isinstance(values := content.extras.get(name), dict) and len(values) == 1:
            copy.extras[name] = dict.fromkeys(map(mailbox, to), *values.values())
    return copy
