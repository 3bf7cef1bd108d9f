from django.db import models
from django.utils.translation import gettext_lazy as _

from django_idemmail import clock


class Workspace(models.Model):
    """Owns mail and keys. Nothing of one workspace is visible from another."""

    name = models.CharField(_("name"), max_length=100, unique=True)
    created_at = models.DateTimeField(_("created"), default=clock.now, editable=False)

    class Meta:
        verbose_name = _("workspace")
        verbose_name_plural = _("workspaces")

    def __str__(self) -> str:
        return self.name
