from django.utils.translation import gettext_lazy as _

from django_idemmail.models.email import Email


class Overview(Email):
    """Gives the overview its place in the admin's menu, which lists only models."""

    class Meta:
        proxy = True
        default_permissions = ()
        verbose_name = _("overview")
        verbose_name_plural = _("overview")
