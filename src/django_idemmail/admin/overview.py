from collections.abc import Iterator
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _

from django_idemmail import monitoring
from django_idemmail.admin import cells
from django_idemmail.admin.base import ReadOnlyAdmin, permitted
from django_idemmail.database import Database
from django_idemmail.models import Status

_CHARTED = (Status.SENT, Status.FAILED, Status.UNKNOWN)
# Per cent of the chart. One failure among thousands must still show.
_THINNEST_BAR = 2


class OverviewAdmin(ReadOnlyAdmin):
    show_full_result_count = True  # Or a theme would head the page with "0 results".

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.overview_view, "changelist")]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).none()

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return permitted(request, "view_email")

    def overview_view(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        report = monitoring.report(Database())
        return self.list_page(
            request,
            "overview",
            title=_("Overview"),
            time_format=cells.time_format(),
            report=report,
            warnings=report.warnings(),
            figures=list(_figures(report)),
            chart=list(_chart(report.days)),
            bounce_percent=100 * report.bounce_rate,
            complaint_percent=100 * report.complaint_rate,
            legend=_CHARTED,
            days=monitoring.DAYS,
        )


def _figures(report: monitoring.Health) -> Iterator[dict[str, Any]]:
    period, lately = _("last %(days)d days") % {"days": monitoring.DAYS}, f"when={monitoring.DAYS}"
    for kind, label, count, when, query in [
        (Status.SENT, Status.SENT.label, report.sent, period, f"status=sent&{lately}"),
        (Status.FAILED, Status.FAILED.label, report.failed, period, f"status=failed&{lately}"),
        (
            "repeated",
            _("Duplicates prevented"),
            report.duplicates_prevented,
            period,
            f"repeated=yes&{lately}",
        ),
        (
            Status.UNKNOWN,
            Status.UNKNOWN.label,
            report.attention.unknown,
            _("now"),
            "status=unknown",
        ),
        (Status.HELD, Status.HELD.label, report.held, _("now"), "status=held"),
        (Status.QUEUED, Status.QUEUED.label, report.queued, _("now"), "status=queued"),
    ]:
        yield {"kind": kind, "label": label, "count": count, "when": when, "query": query}


def _chart(days: list[monitoring.Day]) -> Iterator[dict[str, Any]]:
    """Stacked bars, in per cent, as SVG attributes: a strict policy forbids inline styles."""
    tallest = max(day.sent + day.failed + day.unknown for day in days) or 1
    room = 100 - _THINNEST_BAR * len(_CHARTED)
    for day in days:
        bars, top = [], 100.0
        for status in _CHARTED:
            if count := getattr(day, status):
                height = max(room * count / tallest, _THINNEST_BAR)
                top -= height
                bars.append(
                    {"status": status, "count": count, "y": f"{top:.1f}", "height": f"{height:.1f}"}
                )
        yield {"date": day.date, "bars": bars}
