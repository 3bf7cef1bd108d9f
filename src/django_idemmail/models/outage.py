from django.db import models

from django_idemmail import clock
from django_idemmail.models.fields import DeadlineField


class Outage(models.Model):
    """A service that is down. The row goes when the service is back."""

    service = models.CharField(max_length=160, primary_key=True)
    since = models.DateTimeField(default=clock.now)
    # Whoever moves this forward sends the next probe.
    probe_at = DeadlineField(default=clock.now)
    reason = models.TextField(blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.service
