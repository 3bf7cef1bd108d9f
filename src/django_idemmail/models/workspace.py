from datetime import UTC, date, datetime

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_idemmail import clock
from django_idemmail.models.fields import new_id


def utc_today() -> date:
    return datetime.now(UTC).date()


class Workspace(models.Model):
    """Owns mail and keys. Nothing of one workspace is visible from another."""

    name = models.CharField(_("name"), max_length=100, unique=True)
    per_second_limit = models.PositiveIntegerField(
        _("recipients a second"), null=True, blank=True, help_text=_("Empty for no limit.")
    )
    daily_limit = models.PositiveIntegerField(
        _("recipients a day"),
        null=True,
        blank=True,
        help_text=_("A day ends at midnight UTC. Empty for no limit."),
    )
    hourly_forward_limit = models.PositiveIntegerField(
        _("forwards an hour"), null=True, blank=True, default=3, help_text=_("Empty for no limit.")
    )
    credits = models.PositiveBigIntegerField(
        _("credits"),
        null=True,
        blank=True,
        help_text=_("Each recipient of an API email costs one. Empty for free sending."),
    )
    # Counted only under a limit or credits: every send would wait its turn for this row.
    usage_day = models.DateField(default=utc_today, editable=False)
    usage = models.PositiveBigIntegerField(default=0, editable=False)
    # Hours since the epoch.
    forward_hour = models.PositiveIntegerField(default=0, editable=False)
    forwards = models.PositiveIntegerField(default=0, editable=False)
    # The admin form that added it, or last added credits, so that a double click does so once.
    last_submission = models.UUIDField(null=True, editable=False)
    created_at = models.DateTimeField(_("created"), default=clock.now, editable=False)

    class Meta:
        verbose_name = _("workspace")
        verbose_name_plural = _("workspaces")

    def __str__(self) -> str:
        return self.name

    @property
    def metered(self) -> bool:
        return self.daily_limit is not None or self.credits is not None

    @property
    def used_today(self) -> int:
        """Recipients of API mail since midnight UTC, while the workspace was `metered`."""
        return self.usage if self.usage_day >= utc_today() else 0


class Resource(models.Model):
    """Something that a workspace owns, and that the API knows by `public_id`."""

    id_prefix = ""

    id = models.UUIDField(primary_key=True, default=new_id, editable=False)
    workspace = models.ForeignKey(Workspace, models.CASCADE, verbose_name=_("workspace"))
    created_at = models.DateTimeField(_("created"), default=clock.now, editable=False)
    updated_at = models.DateTimeField(_("updated"), auto_now=True)

    class Meta:
        abstract = True

    @property
    def public_id(self) -> str:
        return f"{self.id_prefix}_{self.id.hex}"
