import hashlib
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.crypto import get_random_string
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_variables

from django_idemmail import clock
from django_idemmail.models.domain import Domain
from django_idemmail.models.workspace import Resource

SECRET_LENGTH = 32


class Scope(models.TextChoices):
    FULL = "full", _("Full access")
    SENDING = "sending", _("Sending only")


def secret_from(random_part: str) -> str:
    return f"secret_{random_part}"


def hash_secret(secret: str) -> str:
    # A secret has 190 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()


class ApiKey(Resource):
    id_prefix = "key"

    name = models.CharField(_("name"), max_length=100)
    scope = models.CharField(_("scope"), max_length=7, choices=Scope, default=Scope.FULL)
    sending_domain = models.ForeignKey(
        Domain,
        models.RESTRICT,
        null=True,
        blank=True,
        verbose_name=_("sending domain"),
        help_text=_("If set, a sending key may send only from this domain."),
    )
    secret_hash = models.CharField(max_length=64, unique=True, editable=False)
    last_four = models.CharField(_("ends in"), max_length=4, editable=False)
    last_used_at = models.DateTimeField(_("last used"), null=True, editable=False)
    revoked_at = models.DateTimeField(_("revoked"), null=True, editable=False)
    # NULL once the key is revoked or replaced: a unique index lets the name repeat then.
    holds_name = models.BooleanField(null=True, default=True, editable=False)

    class Meta:
        ordering = [models.F("holds_name").desc(nulls_last=True), "-id"]
        verbose_name = _("API key")
        verbose_name_plural = _("API keys")
        constraints = [
            models.UniqueConstraint(
                fields=["workspace", "name", "holds_name"],
                name="idemmail_apikey_held_name",
                violation_error_message=_("An API key with this name already exists."),
            )
        ]

    def __str__(self) -> str:
        return self.name

    @sensitive_variables()
    def issue(self, random_part: str = "", **save_options: Any) -> str:
        """Save this key with a new secret, and return the secret: it is stored nowhere."""
        secret = secret_from(random_part or get_random_string(SECRET_LENGTH))
        self.secret_hash, self.last_four = hash_secret(secret), secret[-4:]
        self.save(**save_options)
        return secret

    def namesakes(self) -> models.QuerySet["ApiKey"]:
        """The workspace's other active keys of this name."""
        same = ApiKey.objects.filter(workspace=self.workspace_id, name=self.name, revoked_at=None)
        return same.exclude(pk=self.pk)

    def revoke(self) -> bool:
        """False if it was revoked already."""
        now = clock.now()
        active = ApiKey.objects.filter(pk=self.pk, revoked_at=None)
        if not active.update(revoked_at=now, holds_name=None):
            return False
        self.revoked_at, self.holds_name = now, None
        return True

    def clean(self) -> None:
        if self.sending_domain is None:
            return
        if self.sending_domain.workspace_id != self.workspace_id:
            raise ValidationError({"sending_domain": _("Choose a domain of this workspace.")})
        if self.scope != Scope.SENDING:
            raise ValidationError({"sending_domain": _("Only a sending key can have a domain.")})
