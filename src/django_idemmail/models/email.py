from typing import Any, Self
from uuid import UUID

from django.db import models
from django.db.models import Exists, OuterRef, Q, Subquery
from django.utils.translation import gettext_lazy as _

from django_idemmail import clock
from django_idemmail.message.addresses import mailbox
from django_idemmail.models.fields import (
    DeadlineField,
    FilledIndex,
    QueueIndex,
    SparseIndex,
    TextIndex,
    new_id,
    reference,
    storable,
)
from django_idemmail.models.key import KeyKind

INDEXED_TEXT_LENGTH = 255


def search_form(mailbox: str) -> str:
    return storable(mailbox.lower()[:INDEXED_TEXT_LENGTH])


class Status(models.TextChoices):
    QUEUED = "queued", _("Queued")
    SCHEDULED = "scheduled", _("Scheduled")
    SENDING = "sending", _("Sending")
    SENT = "sent", _("Sent")
    HELD = "held", _("Held")
    FAILED = "failed", _("Failed")
    UNKNOWN = "unknown", _("Unknown")
    CANCELED = "canceled", _("Canceled")


class Delivery(models.TextChoices):
    """From the best to the worst."""

    DELIVERED = "delivered", _("Delivered")
    DEFERRED = "deferred", _("Deferred")
    BOUNCED = "bounced", _("Bounced")
    COMPLAINED = "complained", _("Complained")


class Priority(models.TextChoices):
    """The most urgent first."""

    HIGH = "high", _("High")
    NORMAL = "normal", _("Normal")
    LOW = "low", _("Low")

    @classmethod
    def for_batch(cls, size: int) -> str:
        """So that one email passes a newsletter."""
        return str(cls.LOW if size > 20 else cls.NORMAL)


ANY_PRIORITY = Q(priority__in=Priority.values)
"""Always true. It lets a condition on `due_at` use the queue's index, which starts with this."""


_RANKS = {name: rank for rank, name in enumerate(Priority.values)}


class Source(models.TextChoices):
    BACKEND = "backend", _("Django")
    EMAILIT = "emailit", _("API (Emailit protocol)")
    FRONTMAIL = "frontmail", _("API (Frontmail protocol)")


def about_text(instance: models.Model) -> str:
    """A proxy stands for the same row, so its concrete model is named."""
    model: Any = instance._meta.concrete_model
    return storable(f"{model._meta.label_lower}:{instance.pk}"[:INDEXED_TEXT_LENGTH])


class EmailQuerySet(models.QuerySet["Email"]):
    def about(self, instance: models.Model) -> Self:
        """Mail whose `about` was this object."""
        if instance.pk is None:
            raise ValueError(f"This {type(instance).__name__} has not been saved.")
        return self.filter(about=about_text(instance))

    def to(self, address: str) -> Self:
        """Mail to, cc or bcc this address, in any letter case and with or without a name."""
        box = search_form(mailbox(address.strip()))
        first = Email.objects.filter(recipient=box).values("pk")
        further = FurtherRecipient.objects.filter(address=box).values("email_id")
        # With OR between the two, databases read every row. So does MySQL for a bare UNION.
        ids = Subquery(
            first.union(further, all=True), template="(SELECT * FROM (%(subquery)s) ids)"
        )
        return self.filter(pk__in=ids)


class Email(models.Model):
    """One email: its place in the queue while it is on its way, and its history afterwards."""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    workspace = reference(
        "Workspace", null=True, blank=True, on_delete=models.PROTECT, verbose_name=_("workspace")
    )
    source = models.CharField(_("source"), max_length=9, choices=Source, default=Source.BACKEND)
    # The MAILERS alias that it was sent through; empty for the default.
    mailer = models.CharField(_("mailer"), max_length=100, blank=True)
    original = reference(
        "self", null=True, blank=True, related_name="copies", verbose_name=_("original")
    )
    status = models.CharField(_("status"), max_length=9, choices=Status)
    # The worst of its recipients' latest reports.
    delivery = models.CharField(
        _("delivery"), max_length=10, choices=Delivery, blank=True, default="", db_default=""
    )

    subject = models.TextField(_("subject"), blank=True)
    from_email = models.TextField(_("from"), blank=True)
    # {"to": [...], "cc": [...], "bcc": [...]} as the caller wrote them, less the empty ones.
    addresses = models.JSONField(_("addresses"), default=dict)
    # The first mailbox, in lower case, for search. Any others are FurtherRecipient rows.
    recipient = models.CharField(_("recipient"), max_length=INDEXED_TEXT_LENGTH)
    message_id = models.CharField("Message-ID", max_length=INDEXED_TEXT_LENGTH, blank=True)
    # A stored Content, less its large parts. Defer it wherever it is not needed.
    content = models.BinaryField(null=True)
    size = models.PositiveBigIntegerField(_("size"), default=0)
    # Its content holds a secret for the service, so is erased as soon as the email is finished.
    has_credentials = models.BooleanField(null=True, editable=False)
    content_expires_at = DeadlineField(_("content kept until"), null=True, blank=True)

    # Only for mail that the API took. History outlives API keys and templates, so no references.
    api_key_id = models.UUIDField(null=True, blank=True, editable=False)
    template_id = models.UUIDField(null=True, blank=True, editable=False)

    meta = models.JSONField(_("metadata"), null=True, blank=True)
    # "app.model:pk". History outlives the object, which may also be in another database.
    about = models.CharField(_("about"), max_length=INDEXED_TEXT_LENGTH, null=True, blank=True)  # noqa: DJ001

    # The key is described here too, because history outlives keys.
    key_digest = models.UUIDField(null=True, blank=True, editable=False)
    key_kind = models.CharField(_("kind of key"), max_length=8, choices=KeyKind, blank=True)
    key_label = models.TextField(_("key"), blank=True)
    # Seconds that its keys live, if not as the settings say.
    key_ttl = models.FloatField(null=True, blank=True, editable=False)
    # [[digest, kind, visitor], ...] that an email written in a transaction has yet to claim.
    unclaimed_keys = models.JSONField(null=True, blank=True, editable=False)
    envelope_hash = models.CharField(max_length=32, blank=True, editable=False)
    content_hash = models.CharField(max_length=32, blank=True, editable=False)
    repeats = models.PositiveIntegerField(_("repeats held back"), default=0)
    differing_repeats = models.PositiveIntegerField(_("repeats with other content"), default=0)
    repeated_at = models.DateTimeField(_("last repeated"), null=True, blank=True)

    # Whoever knows the token may move the email on.
    token = models.UUIDField(null=True, blank=True, editable=False)
    # When a worker should next look: the next attempt, or the lapse of the owner's lock.
    due_at = DeadlineField(_("due"), null=True, blank=True)
    # When a task that an earlier task left behind will come for it.
    next_task_at = DeadlineField(null=True, blank=True, editable=False)
    priority = models.CharField(
        _("priority"), max_length=6, choices=Priority, default="normal", db_default="normal"
    )
    send_by = DeadlineField(_("send by"), null=True, blank=True)
    service = models.CharField(_("service"), max_length=160, blank=True)
    provider_id = models.TextField(_("id at the service"), blank=True)
    attempts = models.PositiveIntegerField(_("attempts"), default=0)
    # {mailbox: [code, reply]} for those that have not got it.
    refused = models.JSONField(_("refused recipients"), null=True, blank=True)
    # Mailboxes still to be tried once the others have it; NULL means all.
    pending = models.JSONField(_("recipients to retry"), null=True, blank=True)
    # Reports that wait for the result of the attempt under way. Empty once one has ended a doubt.
    early_reports = models.JSONField(null=True, blank=True, editable=False)

    created_at = models.DateTimeField(_("created"), default=clock.now)
    scheduled_at = models.DateTimeField(_("scheduled for"), null=True, blank=True)
    # Since when delivery is our job. NULL while the caller of send() waits for the outcome.
    queued_at = models.DateTimeField(_("queued"), null=True, blank=True)
    doubted_at = models.DateTimeField(_("in doubt since"), null=True, blank=True)
    sent_at = models.DateTimeField(_("sent"), null=True, blank=True)
    finished_at = models.DateTimeField(_("finished"), null=True, blank=True)

    objects = EmailQuerySet.as_manager()

    class Meta:
        verbose_name = _("email")
        verbose_name_plural = _("emails")
        default_permissions = ("view",)
        permissions = [
            ("view_email_content", "Can view email content"),
            ("resend_email", "Can resend email"),
            ("mark_email_sent", "Can mark email as sent"),
            ("cancel_email", "Can cancel email"),
            ("release_email", "Can release held email"),
        ]
        indexes = [
            models.Index(fields=["created_at"], name="idemmail_email_created"),
            models.Index(fields=["status", "created_at"], name="idemmail_email_status"),
            models.Index(fields=["recipient"], name="idemmail_email_recipient"),
            models.Index(fields=["message_id"], name="idemmail_email_message_id"),
            SparseIndex(fields=["key_digest"], name="idemmail_email_key"),
            QueueIndex(fields=["priority", "due_at"], name="idemmail_email_queue"),
            SparseIndex(fields=["about"], name="idemmail_email_about"),
            SparseIndex(fields=["workspace", "created_at"], name="idemmail_email_workspace"),
            SparseIndex(fields=["original"], name="idemmail_email_original"),
            SparseIndex(fields=["repeated_at"], name="idemmail_email_repeated"),
            SparseIndex(fields=["content_expires_at"], name="idemmail_email_content"),
            TextIndex(fields=["provider_id"], name="idemmail_email_provider_id"),
            FilledIndex(fields=["delivery", "created_at"], name="idemmail_email_delivery"),
            models.Index(fields=["service", "created_at"], name="idemmail_email_service"),
            # For the admin's other filters. Its values repeat, so it is small enough to read whole.
            models.Index(
                fields=["key_kind", "workspace", "differing_repeats", "priority"],
                name="idemmail_email_filters",
            ),
        ]
        # What the states in `delivery.states` rely on.
        constraints = [
            models.CheckConstraint(
                name="idemmail_email_state",
                condition=Q(status__in=["queued", "scheduled", "sending"], due_at__isnull=False)
                | Q(status__in=["held", "sent"])
                | Q(status__in=["failed", "unknown", "canceled"], due_at__isnull=True),
            ),
            models.CheckConstraint(
                name="idemmail_email_doubt",
                condition=Q(doubted_at__isnull=True)
                | Q(status__in=["queued", "sending", "sent", "unknown"]),
            ),
            models.CheckConstraint(
                name="idemmail_email_unclaimed",
                condition=Q(unclaimed_keys__isnull=True) | Q(status__in=["queued", "scheduled"]),
            ),
        ]

    def __str__(self) -> str:
        return self.subject or str(self.id)

    @property
    def place_in_queue(self) -> tuple[int, UUID]:
        """Among emails that are due: by urgency, then by age."""
        return _RANKS[self.priority], self.pk

    @property
    def key(self) -> str | None:
        """The explicit key, or the digest of a derived one."""
        if self.key_kind == KeyKind.EXPLICIT:
            return self.key_label
        return self.key_digest.hex if self.key_digest else None


class FurtherRecipient(models.Model):
    """A mailbox after an email's first, for search. Most emails have none, and save a write."""

    email = reference("Email", related_name="further_recipients")
    address = models.CharField(max_length=INDEXED_TEXT_LENGTH)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["email"], name="idemmail_recipient_email"),
            models.Index(fields=["address"], name="idemmail_recipient_address"),
        ]

    def __str__(self) -> str:
        return self.address


class Tag(models.Model):
    """One of an email's `tags`."""

    email = reference("Email", related_name="tags")
    name = models.CharField(max_length=INDEXED_TEXT_LENGTH)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["email"], name="idemmail_tag_email"),
            models.Index(fields=["name"], name="idemmail_tag_name"),
        ]

    def __str__(self) -> str:
        return self.name


def foreign_relations() -> list[Any]:
    """The foreign keys that other apps hold to `Email`, hidden ones too."""
    return [
        field
        for field in Email._meta.get_fields(include_hidden=True)
        if isinstance(field, models.ManyToOneRel)
        and field.field.model._meta.app_label != Email._meta.app_label
    ]


def refers_to(relation: Any) -> Exists:
    """Whether the email is referred to by way of one of those."""
    return Exists(
        relation.related_model._base_manager.filter(**{relation.field.name: OuterRef("pk")})
    )
