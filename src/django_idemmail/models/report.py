from collections.abc import Iterable

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_idemmail import clock
from django_idemmail.models.email import INDEXED_TEXT_LENGTH, Delivery
from django_idemmail.models.fields import DeadlineField, TextIndex, reference


class Report(models.Model):
    """What became of an email at one recipient. Each outcome has one row, however often it came."""

    email = reference("Email", related_name="reports")
    recipient = models.CharField(_("recipient"), max_length=INDEXED_TEXT_LENGTH)
    outcome = models.CharField(_("outcome"), max_length=10, choices=Delivery)
    # By the reporter's clock, to the second. NULL if it gave none.
    at = DeadlineField(_("time"), null=True, blank=True)
    reason = models.TextField(_("reason"), blank=True)
    # The address itself is at fault, so later mail would bounce too.
    permanent = models.BooleanField(_("permanent"), default=False)
    reporter = models.CharField(_("reporter"), max_length=100, blank=True)
    created_at = models.DateTimeField(_("received"), default=clock.now)

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["email"], name="idemmail_report_email")]

    def __str__(self) -> str:
        return f"{self.recipient}: {self.outcome}"

    @property
    def standing(self) -> tuple[object, ...]:
        """Of a recipient's reports the highest counts, in whatever order they came.

        A complaint is the last word, and a delay never is. Otherwise it is the later or the worse.
        """
        rank = {Delivery.DEFERRED.value: 0, Delivery.COMPLAINED.value: 2}.get(self.outcome, 1)
        undated = float("inf" if self.outcome == Delivery.BOUNCED else "-inf")
        moment = self.at.timestamp() if self.at else undated
        return rank, moment, Delivery.values.index(self.outcome), self.reason, self.reporter


def latest_reports(reports: Iterable[Report]) -> dict[str, Report]:
    """For each recipient of one email, the report that counts."""
    return {report.recipient: report for report in sorted(reports, key=lambda one: one.standing)}


class FurtherProviderId(models.Model):
    """One of an email's several ids at its service. Most emails have one id, and no such row."""

    email = reference("Email", related_name="further_provider_ids")
    provider_id = models.TextField()

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(fields=["email"], name="idemmail_providerid_email"),
            TextIndex(fields=["provider_id"], name="idemmail_providerid_value"),
        ]

    def __str__(self) -> str:
        return self.provider_id
