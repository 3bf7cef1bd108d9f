"""The functions that `django_idemmail` exports for history and for decisions."""

from uuid import UUID

from asgiref.sync import sync_to_async
from django.core.mail import EmailMessage

from django_idemmail import clock
from django_idemmail.accept import workspace
from django_idemmail.database import Database, backlog
from django_idemmail.delivery import claims, decisions
from django_idemmail.keys import explicit
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email, IdempotencyKey
from django_idemmail.signals import SendResult

_BY = "The site's code"


def lookup(key: str | int | UUID) -> SendResult | None:
    """What became of the email with this explicit key. None while the key is free."""
    db, text = Database(), explicit.validate(key)
    backlog.flush()
    (holder,) = claims.holders(db, [claims.Claim(_keys(text))])
    return SendResult(holder.email_id, text, str(holder.status)) if holder else None


def release_key(key: str | int | UUID) -> bool:
    """Let an explicit key send again. False if it is free, or its email is still on its way."""
    digests = [one.digest for one in _keys(explicit.validate(key))]
    live = Database().rows(IdempotencyKey).filter(pk__in=digests, expires_at__gt=clock.now())
    return any(decisions.release_key(row, _BY) for row in live.defer("response"))


def cancel(id: UUID | str) -> bool:
    """Stop an email that is waiting, and keep its key. False if it has left, or may have."""
    return (email := _email(id)) is not None and decisions.cancel(email, _BY)


def resend(id: UUID | str) -> bool:
    """Send a failed, canceled or unknown email again. False if it is none, or its content is gone.

    Raises `IdempotencyConflict` if another email has used its key since.
    """
    return (email := _email(id)) is not None and decisions.resend(email, _BY)


async def asend(message: EmailMessage) -> int:
    """`message.send()` that leaves the event loop free."""
    # On the request's own thread: another would wait for a second connection from the pool.
    return await sync_to_async(message.send)()


def _keys(text: str) -> list[Key]:
    db = Database()
    return [Key.explicit(text, workspace.Configured(db, db.outside_transaction()).id())]


def _email(id: UUID | str) -> Email | None:
    try:
        pk = UUID(str(id).strip().removeprefix("em_").removeprefix("msg_"))
    except ValueError:
        raise ValueError(f"{id!r} is not the id of an email, as in `idemmail_status.id`.") from None
    return Database().rows(Email).defer("content").filter(pk=pk).first()
