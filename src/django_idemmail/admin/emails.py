"""The history: the list of emails."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.db.models import QuerySet, prefetch_related_objects
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from django_idemmail import monitoring
from django_idemmail.admin import filters, outcomes, search, timeline
from django_idemmail.admin.base import permitted
from django_idemmail.admin.cells import badge, cut
from django_idemmail.admin.copies import CopyingPage
from django_idemmail.admin.email_actions import EMAIL_ACTIONS
from django_idemmail.admin.terms import Term
from django_idemmail.database import Database
from django_idemmail.models import Delivery, Email, KeyKind
from django_idemmail.models.report import latest_reports

_LISTED = (
    *("status", "subject", "addresses", "recipient", "refused", "created_at", "queued_at"),
    *("key_kind", "key_label", "repeats", "delivery"),
)
_REPORTS_LISTED = 5
_KINDS = dict(KeyKind.choices)


class EmailList(ChangeList):
    def get_queryset(self, request: HttpRequest, exclude_parameters: Any = None) -> QuerySet[Any]:
        return super().get_queryset(request, exclude_parameters).only(*_LISTED)

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        prefetch_related_objects([one for one in self.result_list if one.delivery], "reports")


class EmailAdmin(CopyingPage):
    list_display = ["state", "title", "to", "key_used", "created"]
    list_display_links = ["title"]
    list_filter = [
        filters.StatusFilter,
        filters.DeliveryFilter,
        filters.TimeFilter,
        filters.WorkspaceFilter,
        filters.ServiceFilter,
        filters.PriorityFilter,
        filters.TagFilter,
        filters.AboutFilter,
        filters.EmailKindFilter,
        filters.RepeatedFilter,
    ]
    ordering = ["-created_at"]
    search_help_text = _("Recipient, subject, key, id, tag or metadata")
    decisions = EMAIL_ACTIONS
    actions = [action.for_selection() for action in decisions]
    version_field = "queued_at"

    def get_queryset(self, request: HttpRequest) -> QuerySet[Email]:
        return super().get_queryset(request).defer("content")

    def find(self, rows: QuerySet[Any], term: Term) -> search.Found:
        return search.find_emails(rows, term)

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return EmailList

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        # The template calls it, so only once the user is known to have permission.
        banner = {"warnings": lambda: monitoring.attention(Database()).warnings()}
        return super().changelist_view(request, banner | (extra_context or {}))

    def describe(self, row: Email) -> str:
        return f"{self.title(row)} → {row.recipient} ({row.get_status_display()})"

    def outcomes_of(self, ids: Sequence[UUID]) -> dict[UUID, outcomes.Outcome]:
        return outcomes.of_emails(ids)

    def has_mark_sent_permission(self, request: HttpRequest, obj: Email | None = None) -> bool:
        return permitted(request, "mark_email_sent")

    has_mark_not_sent_permission = has_mark_sent_permission

    def has_release_permission(self, request: HttpRequest, obj: Email | None = None) -> bool:
        return permitted(request, "release_email")

    def has_cancel_permission(self, request: HttpRequest, obj: Email | None = None) -> bool:
        return permitted(request, "cancel_email")

    @admin.display(description=_("status"))
    def state(self, email: Email) -> str:
        shown = badge(*timeline.standing(email))
        if not email.repeats:
            return shown
        repeats = ngettext("%(n)d repeat", "%(n)d repeats", email.repeats) % {"n": email.repeats}
        return format_html("{} {}", shown, badge("repeated", repeats))

    @admin.display(description=_("subject"))
    def title(self, email: Email) -> str:
        return cut(email.subject.strip(), 90) or gettext("(no subject)")

    @admin.display(description=_("to"))
    def to(self, email: Email) -> str:
        shown = cut(email.recipient, 40)
        if (more := sum(map(len, email.addresses.values())) - 1) > 0:
            shown = format_html('{} <span class="idem-quiet">+{}</span>', shown, more)
        reports = list(latest_reports(email.reports.all()).values()) if email.delivery else []
        if not more:  # The status says it, unless there is a reason to give.
            reports = [one for one in reports if one.outcome != Delivery.DELIVERED and one.reason]
        reports.sort(key=lambda one: (-Delivery.values.index(one.outcome), one.recipient))
        lines = (
            (badge(*timeline.outcome(one.outcome)), cut(one.recipient, 40), cut(one.reason, 80))
            for one in reports[:_REPORTS_LISTED]
        )
        who = "{0} {1} " if more else ""
        line = f'<div class="idem-report">{who}<div class="idem-quiet">{{2}}</div></div>'
        return format_html("{}{}", shown, format_html_join("", line, lines))

    @admin.display(description=_("key"))
    def key_used(self, email: Email) -> str | None:
        if email.key_kind in (KeyKind.EXPLICIT, KeyKind.METADATA):
            return format_html("<code>{}</code>", cut(email.key_label, 40))
        if email.key_kind:
            return format_html('<span class="idem-quiet">{}</span>', _KINDS[email.key_kind])
        return None
