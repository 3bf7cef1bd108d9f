from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_idemmail.admin import search
from django_idemmail.admin.cells import cut, time_column
from django_idemmail.admin.forms import EditForm
from django_idemmail.admin.resources import ResourceAdmin
from django_idemmail.admin.terms import Term
from django_idemmail.database import Database
from django_idemmail.models import Suppression
from django_idemmail.models.suppression import ALL_MAIL, listed_form


class SuppressionForm(EditForm):
    def validate_unique(self) -> None:
        """Django would pass over the constraint, as the form has no field for the scope."""
        entry = self.instance
        same = Database().rows(Suppression).filter(address=entry.address, scope=entry.scope)
        if not self.errors and same.exclude(pk=entry.pk).exists():
            self.add_error("address", _("This address is on the list already."))


class SuppressionAdmin(ResourceAdmin):
    form = SuppressionForm
    list_display = ["address", "why", "applies_to", "since", "until"]
    search_fields = ["address", "reason"]
    fields = ["address", "reason", "workspace", "keep_until"]
    readonly_fields = ["type", "since"]
    ordering = ["-created_at"]
    since = time_column("created_at", _("since"))
    until = time_column("keep_until", _("until"))

    def in_menu(self, request: HttpRequest) -> bool:
        return True  # The backend's mail is suppressed too.

    def get_fields(self, request: HttpRequest, obj: Any = None) -> list[Any]:
        return [*self.fields, *self.get_readonly_fields(request, obj)]

    def find(self, rows: QuerySet[Any], term: Term) -> search.Found:
        term.words = list(map(_as_listed, term.words))
        term.addresses = list(map(_as_listed, term.addresses))
        if term.words or term.only_text:
            return super().find(rows, term)
        limit = gettext("The address was looked up whole.")
        return search.Found(
            rows.filter(address__in=term.addresses), term, [limit], unread_text=True
        )

    def describe(self, row: Any) -> str:
        return f"{row} ({self.applies_to(row)})"

    @admin.display(description=_("why"))
    def why(self, entry: Suppression) -> str:
        causes = {"bounce": _("Bounced"), "complaint": _("Complained"), "recipient": ""}
        words = [str(causes.get(entry.type, entry.type)), cut(entry.reason, 200)]
        return ": ".join(filter(None, words)) or gettext("No reason was given.")

    @admin.display(description=_("applies to"))
    def applies_to(self, entry: Suppression) -> str:
        if entry.workspace_id:
            return str(entry.workspace)
        return gettext("All mail") if entry.scope == ALL_MAIL else gettext("The site's own mail")


def _as_listed(word: str) -> str:
    try:
        return listed_form(word)
    except ValueError:
        return word
