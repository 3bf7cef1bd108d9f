from importlib import import_module
from importlib.util import find_spec

from django.apps import AppConfig
from django.core import checks
from django.utils.translation import gettext_lazy as _


class IdemmailConfig(AppConfig):
    name = "django_idemmail"
    verbose_name = _("Email")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from django_idemmail import request
        from django_idemmail.checks import CHECKS
        from django_idemmail.keys.engines import watch_engines

        for check in CHECKS:
            checks.register(check, "idemmail")
        watch_engines()
        request.watch()
        if find_spec("anymail"):  # Its webhooks also work outside INSTALLED_APPS.
            from django_idemmail.tracking.anymail import on_tracking

            import_module("anymail.signals").tracking.connect(on_tracking)
        if find_spec("celery"):  # A worker knows only the tasks that were imported when it began.
            import_module("django_idemmail.delivery.engines.celery")
