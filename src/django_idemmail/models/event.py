from django.db import models
from django.utils.translation import gettext_lazy as _

from django_idemmail import clock
from django_idemmail.models.fields import reference


class Event(models.Model):
    """A step in an email's history. A first attempt that plainly succeeds leaves none."""

    class Kind(models.TextChoices):
        ACCEPTED = "accepted", _("Accepted by the service")
        DEFERRED = "deferred", _("Refused for now")
        UNREACHABLE = "unreachable", _("Service unreachable")
        DENIED = "denied", _("Service denied access")
        REJECTED = "rejected", _("Rejected")
        BLOCKED = "blocked", _("Stopped before sending")
        AMBIGUOUS = "ambiguous", _("No clear answer")
        FAILOVER = "failover", _("Moved to the next service")
        HELD = "held", _("Held until the service is back")
        LAPSED = "lapsed", _("The sending process vanished")
        TAKEN_OVER = "taken_over", _("Taken over by a retry")
        REDIRECTED = "redirected", _("Redirected")
        RESENT = "resent", _("Resent")
        MARKED_SENT = "marked_sent", _("Marked as sent")
        NOT_SENT = "not_sent", _("Closed as not sent")
        CONFIRMED = "confirmed", _("Confirmed by a report")
        CANCELED = "canceled", _("Canceled")
        RELEASED = "released", _("Released")
        KEY_RELEASED = "key_released", _("Key released")
        COPIED = "copied", _("Copied")
        IS_COPY = "is_copy", _("Made as a copy")

    email = reference("Email", related_name="events")
    at = models.DateTimeField(_("time"), default=clock.now)
    kind = models.CharField(_("kind"), max_length=12, choices=Kind)
    service = models.CharField(_("service"), max_length=160, blank=True)
    # The service's reply, or who acted.
    detail = models.TextField(_("detail"), blank=True)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["email"], name="idemmail_event_email")]

    def __str__(self) -> str:
        return self.get_kind_display()
