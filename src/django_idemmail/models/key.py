from django.db import models
from django.utils.translation import gettext_lazy as _

from django_idemmail import clock
from django_idemmail.models.fields import DeadlineField, SparseIndex, reference


class KeyKind(models.TextChoices):
    EXPLICIT = "explicit", _("Explicit")
    METADATA = "metadata", _("Metadata")
    TASK = "task", _("Task")
    CONTENT = "content", _("Content")


class IdempotencyKey(models.Model):
    """A claim on a key. The primary key's unique index picks the winner.

    With neither an email nor a response, the row is the lock of a request that is still running.
    """

    # A digest of workspace and key: short, and beyond any collation's reach.
    id = models.UUIDField(_("digest"), primary_key=True, editable=False)
    workspace = reference(
        "Workspace", null=True, blank=True, on_delete=models.CASCADE, verbose_name=_("workspace")
    )
    kind = models.CharField(_("kind"), max_length=8, choices=KeyKind)
    label = models.TextField(_("key"), blank=True)
    token = models.UUIDField(editable=False)
    email = reference("Email", null=True, blank=True, related_name="keys", verbose_name=_("email"))
    # Of the request that an API key answered, or of the visitor who caused a content key.
    request_hash = models.CharField(max_length=32, blank=True, editable=False)
    response = models.BinaryField(null=True)
    # Only for a key with a life of its own, which may outlast its email: what a repeat is told.
    outcome = models.CharField(max_length=9, null=True, editable=False)  # noqa: DJ001
    envelope_hash = models.CharField(max_length=32, null=True, editable=False)  # noqa: DJ001
    created_at = models.DateTimeField(_("created"), default=clock.now)
    # When the lock lapses or the key expires. NULL while its email is on its way.
    expires_at = DeadlineField(_("expires"), null=True, blank=True)

    class Meta:
        verbose_name = _("idempotency key")
        verbose_name_plural = _("idempotency keys")
        default_permissions = ("view",)
        permissions = [("release_idempotencykey", "Can release idempotency key")]
        indexes = [
            SparseIndex(fields=["email"], name="idemmail_key_email"),
            SparseIndex(fields=["expires_at"], name="idemmail_key_expires"),
        ]

    def __str__(self) -> str:
        return self.label or self.id.hex
