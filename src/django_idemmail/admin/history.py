"""What the lists of emails and of keys share."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.contrib.admin.views.main import PAGE_VAR, SEARCH_VAR
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.text import capfirst
from django.utils.translation import gettext as _

from django_idemmail.admin import search
from django_idemmail.admin.actions import ActionsAdmin
from django_idemmail.admin.base import ReadOnlyAdmin


class HistoryAdmin(ActionsAdmin, ReadOnlyAdmin):
    find: Callable[[QuerySet[Any], search.Term], search.Found]
    search_fields = ["pk"]  # Any field brings up the box; `find` does the searching.
    sortable_by = ["created_at"]

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        if len(search_term) > search.LONGEST_TERM:
            text = _("A search can have at most %(count)d characters.")
            self.message_user(request, text % {"count": search.LONGEST_TERM}, messages.ERROR)
            return queryset.none(), False
        if not (term := search.Term(search_term)).text:
            return queryset, False
        found = self.find(queryset, term)
        if found.unread_text:
            query = request.GET.copy()
            query[SEARCH_VAR] = f"{search.TEXT_PREFIX} {term.text}"
            query.pop(PAGE_VAR, None)
            vars(request)["idemmail_text_search"] = query.urlencode()
        return found.rows, False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        context = {"title": capfirst(self.opts.verbose_name_plural), **(extra_context or {})}
        return super().changelist_view(request, context)
