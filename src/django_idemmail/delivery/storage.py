"""An email's content, between its row and the tables of large parts."""

from django.db.models import Q

from django_idemmail import clock
from django_idemmail.database import Database, parts
from django_idemmail.message.content import Content
from django_idemmail.models import Email


def has_content() -> Q:
    """Content is gone when its time is up, whether or not the purge has run."""
    return Q(content__isnull=False) & ~Q(content_expires_at__lte=clock.now())


def load(db: Database, email: Email) -> Content | None:
    """None if it is no longer kept. Raises ValueError if it is damaged."""
    if "content" in email.get_deferred_fields():
        kept = db.rows(Email).filter(has_content(), pk=email.pk)
        document = kept.values_list("content", flat=True).first()
    else:
        document = email.content
    if document is None:
        return None
    return Content.loads(document, parts.load(db, email.pk) if email.size > len(document) else ())


def replace(db: Database, email: Email, content: Content) -> None:
    document, large = content.split()
    with db.atomic():
        size = len(document) + sum(map(len, large))
        db.rows(Email).filter(pk=email.pk).update(content=document, size=size)
        parts.release(db, email.pk)
        parts.store(db, {email.pk: large})
