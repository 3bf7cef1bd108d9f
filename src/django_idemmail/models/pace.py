from django.db import models


class Pace(models.Model):
    """Whose turn it is at a service with a PACE. Times are seconds since the epoch."""

    service = models.CharField(max_length=160, primary_key=True)
    next_turn = models.FloatField()
    # The turn after the last one that queued mail took. Until then, waiting is as it should be.
    queue_turn = models.FloatField(default=0)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.service
