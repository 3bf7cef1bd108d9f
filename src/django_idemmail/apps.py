from django.apps import AppConfig
from django.core import checks
from django.utils.translation import gettext_lazy as _


class IdemmailConfig(AppConfig):
    name = "django_idemmail"
    verbose_name = _("Email")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_idemmail.checks import CHECKS

        for check in CHECKS:
            checks.register(check, "idemmail")
