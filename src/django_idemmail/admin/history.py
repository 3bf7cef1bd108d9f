"""What the lists of emails and of keys share."""

from typing import Any

from django.http import HttpRequest
from django.utils.text import capfirst

from django_idemmail.admin.actions import ActionsAdmin
from django_idemmail.admin.base import ReadOnlyAdmin


class HistoryAdmin(ActionsAdmin, ReadOnlyAdmin):
    search_fields = ["pk"]  # Any field brings up the box; `find()` does the searching.
    sortable_by = ["created"]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        context = {"title": capfirst(self.opts.verbose_name_plural), **(extra_context or {})}
        return super().changelist_view(request, context)
