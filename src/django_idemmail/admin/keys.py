from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.http import HttpRequest, HttpResponseRedirect
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_idemmail import clock
from django_idemmail.admin import filters, search
from django_idemmail.admin.actions import Action
from django_idemmail.admin.base import permitted
from django_idemmail.admin.cells import badge, time_column
from django_idemmail.admin.history import HistoryAdmin
from django_idemmail.admin.terms import Term, ids_in
from django_idemmail.database import Database
from django_idemmail.delivery import decisions
from django_idemmail.models import Email, IdempotencyKey, Status

_COLUMNS = ("name", "state", "kind", "workspace", "held_for", "expires")

RELEASE = Action(
    "release",
    _("Release key"),
    decisions.key_releasable,
    decisions.release_key,
    consequence=_(
        "The next email or request with this key is treated as new, and is sent even if it is a "
        "duplicate."
    ),
    requirement=_("A key cannot be released while its email or its request is under way."),
    done=_("Key released."),
)


def _latest() -> Q | None:
    """None if there are few. No index has keys by age, and every send would pay for one."""
    keys = Database().rows(IdempotencyKey)
    latest, left_out = Q(), False
    # The ids of emails are ordered by time.
    for column, among in [("email", Q(email__isnull=False)), ("expires_at", search.short_lived())]:
        values = keys.filter(among).order_by(F(column).desc()).values_list(column, flat=True)
        for edge in values[search.RECENT : search.RECENT + 1]:
            among, left_out = among & Q(**{f"{column}__gt": edge}), True
        latest |= among
    return latest if left_out else None


class IdempotencyKeyAdmin(HistoryAdmin):
    list_display = _COLUMNS
    list_filter = [filters.KindFilter, filters.WorkspaceFilter]
    list_select_related = ["workspace"]
    fields = readonly_fields = (*_COLUMNS, "created", "id")
    ordering = ["-created_at"]
    search_help_text = _("Key, digest or an email's id")
    gone = _("Already released, or expired: the next use of the key sends.")
    decisions = [RELEASE]
    actions = [RELEASE.for_selection()]

    expires = time_column("expires_at", _("expires"))

    def get_queryset(self, request: HttpRequest) -> QuerySet[IdempotencyKey]:
        keys = super().get_queryset(request).defer("response")
        in_history = Exists(Email.objects.filter(pk=OuterRef("email_id")))
        return keys.annotate(answered=Q(response__isnull=False), in_history=in_history)

    def find(self, rows: QuerySet[Any], term: Term) -> search.Found:
        return search.find_keys(rows, term)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        filtered = any(self.lookup_allowed(name, "", request) for name in request.GET)
        if search_term.strip() or filtered or not (latest := _latest()):
            return super().get_search_results(request, queryset, search_term)
        limit = gettext("Only the latest keys are listed. A search or a filter reaches them all.")
        return self.show(request, search.Found(queryset.filter(latest), Term(""), [limit]))

    def has_release_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return permitted(request, "release_idempotencykey")

    def change_view(self, request: HttpRequest, object_id: str, *args: Any, **kwargs: Any) -> Any:
        """The browser's Back button leads here after a release."""
        digests = ids_in(object_id)
        if (
            digests
            and self.has_view_permission(request)
            and not self.get_object(request, object_id)
        ):
            self.message_user(request, self.gone, messages.WARNING)
            return HttpResponseRedirect(self.after_action_url(request, digests[0]))
        return super().change_view(request, object_id, *args, **kwargs)

    def after_action_url(self, request: HttpRequest, pk: UUID) -> str:
        """The key's own page is gone by then."""
        emails = Database().rows(Email).filter(key_digest=pk).order_by("-created_at")
        if permitted(request, "view_email") and (latest := emails.only("pk").first()):
            return self.url(Email, "change", latest.pk)
        return self.url(IdempotencyKey)

    @admin.display(description=_("key"))
    def name(self, key: IdempotencyKey) -> str:
        return format_html("<code>{}</code>", key)

    @admin.display(description=_("state"))
    def state(self, key: Any) -> str:
        if key.expires_at and clock.since(key.expires_at) >= 0:
            return badge(Status.CANCELED, _("Expired"))
        if key.expires_at and (key.email_id or key.answered):
            return badge(Status.SENT, _("Active"))
        return badge(Status.QUEUED, _("Under way"))

    @admin.display(description=_("email"))
    def held_for(self, key: Any) -> str:
        if key.outcome and not key.in_history:
            return gettext("%(status)s; purged from history") % {
                "status": Status(key.outcome).label
            }
        if key.email_id is None:
            return self.get_empty_value_display()
        url = self.url(Email, "change", key.email_id)
        return format_html('<a href="{}">{}</a>', url, _("View email"))
