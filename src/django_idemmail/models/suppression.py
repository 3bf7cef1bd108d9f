from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext_lazy as _

from django_idemmail import clock
from django_idemmail.message.addresses import mailbox
from django_idemmail.models.email import INDEXED_TEXT_LENGTH, search_form
from django_idemmail.models.fields import DeadlineField
from django_idemmail.models.workspace import Resource, Workspace

ALL_MAIL = "*"


def scope_of(workspace_id: int | None) -> str:
    """The mail of one workspace, or the site's own, which has none."""
    return str(workspace_id or "")


def listed_form(address: str) -> str:
    """An address as people write it, in the form that is stored. Raises ValueError."""
    try:
        found = mailbox(address.strip().removeprefix("mailto:"))
    except (ValueError, AttributeError):
        found = ""
    local, _at, domain = found.rpartition("@")
    if not (local and domain) or len(found) > INDEXED_TEXT_LENGTH:
        raise ValueError(f"{address!r} is not an email address.")
    return search_form(found)


class Suppression(Resource):
    """An address that gets no mail."""

    id_prefix = "sup"

    workspace = models.ForeignKey(
        Workspace,
        models.CASCADE,
        null=True,
        blank=True,
        verbose_name=_("workspace"),
        help_text=_("Empty for all mail."),
    )  # type: ignore[assignment]
    # ALL_MAIL, or `scope_of()`. A unique constraint would not hold for a workspace that is NULL.
    scope = models.CharField(max_length=20, blank=True, default=ALL_MAIL, editable=False)
    address = models.CharField(_("email address"), max_length=INDEXED_TEXT_LENGTH)
    # "bounce" or "complaint" for an event's entry. API clients have words of their own.
    type = models.CharField(_("type"), max_length=50, default="recipient")
    reason = models.TextField(_("reason"), blank=True, max_length=1000)
    keep_until = DeadlineField(_("until"), null=True, blank=True, help_text=_("Empty for good."))

    class Meta:
        verbose_name = _("suppressed address")
        verbose_name_plural = _("suppressed addresses")
        constraints = [
            models.UniqueConstraint(fields=["address", "scope"], name="idemmail_suppression_once")
        ]
        indexes = [models.Index(fields=["created_at"], name="idemmail_suppression_created")]

    def __str__(self) -> str:
        return self.address

    def save(self, *args: Any, **kwargs: Any) -> None:
        self._normalise()
        super().save(*args, **kwargs)

    def clean(self) -> None:
        if self.address:
            try:
                self._normalise()
            except ValueError:
                raise ValidationError({"address": _("Enter a valid email address.")}) from None

    def _normalise(self) -> None:
        self.address = listed_form(self.address)
        if self.workspace_id or self.scope != scope_of(None):
            self.scope = scope_of(self.workspace_id) or ALL_MAIL


def expired() -> models.Q:
    return models.Q(keep_until__lte=clock.now())
