"""What all of these pages share."""

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING, Any

from django.apps import apps
from django.contrib import admin, messages
from django.contrib.admin.views.main import PAGE_VAR
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, QueryDict
from django.urls import URLPattern, path, reverse
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_idemmail.admin import cells, search
from django_idemmail.admin.paging import CappedPaginator
from django_idemmail.admin.terms import LONGEST_TERM, Term
from django_idemmail.database import Database

if TYPE_CHECKING or not apps.is_installed("unfold"):
    from django.contrib.admin import ModelAdmin
else:  # Its templates work only with its own widgets.
    from unfold.admin import ModelAdmin

TEMPLATES = "admin/django_idemmail"


def permitted(request: HttpRequest, codename: str) -> bool:
    return request.user.has_perm(f"django_idemmail.{codename}")


class BaseAdmin(ModelAdmin):
    change_list_template = f"{TEMPLATES}/list.html"
    change_form_template = f"{TEMPLATES}/form.html"
    object_history_template = f"{TEMPLATES}/log.html"
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

    created = cells.time_column("created_at", gettext_lazy("created"))

    class Media:
        css = {"all": ["django_idemmail/admin.css"]}

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # A replica could still show the state that a click has just changed.
        return super().get_queryset(request).using(Database().alias)

    def get_paginator(
        self, request: HttpRequest, queryset: Any, per_page: int, *args: Any, **kwargs: Any
    ) -> Paginator:
        if queryset.model is not self.model:  # An object's entries in the admin log.
            return super().get_paginator(request, queryset, per_page, *args, **kwargs)
        page = request.GET.get(PAGE_VAR, "")
        current = int(page) if page.isdecimal() and len(page) < 10 else 1
        return CappedPaginator(queryset, per_page, max(current, 1))

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        # Django allows any lookup on a model's own columns: `?content__regex=` would read mail.
        return any(lookup == getattr(one, "parameter_name", None) for one in self.list_filter)

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[Any], search_term: str
    ) -> tuple[QuerySet[Any], bool]:
        if len(search_term) > LONGEST_TERM:
            text = _("A search can have at most %(count)d characters.")
            self.message_user(request, text % {"count": LONGEST_TERM}, messages.ERROR)
            return queryset.none(), False
        if not (term := Term(search_term)).text:
            return queryset, False
        return self.show(request, self.find(queryset, term))

    def show(self, request: HttpRequest, found: search.Found) -> tuple[QuerySet[Any], bool]:
        vars(request)["idemmail_found"] = found  # The page says what was left out.
        return found.rows, False

    def find(self, rows: QuerySet[Any], term: Term) -> search.Found:
        return search.find_in(rows, term, self.search_fields)

    def url(self, model: type[Model], page: str = "changelist", *args: object, **query: Any) -> str:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}_{page}"
        url = reverse(name, args=args, current_app=self.admin_site.name)
        return f"{url}?{urlencode(query)}" if query else url

    def route(self, pattern: str, view: Callable[..., Any], page: str) -> URLPattern:
        name = f"django_idemmail_{self.opts.model_name}_{page}"
        return path(pattern, self.admin_site.admin_view(view), name=name)

    def viewable(self, request: HttpRequest, object_id: object) -> Any:
        found = self.get_object(request, str(object_id))
        if not self.has_view_permission(request, found):
            raise PermissionDenied
        if found is None:
            raise Http404(_("It does not exist, or has been purged."))
        return found

    def describe(self, row: Any) -> str:
        """Tells a row from the others, where a person confirms something."""
        return str(row)

    def list_page(self, request: HttpRequest, template: str, /, **context: Any) -> Any:
        """A page in place of the list, with the context that the site's theme gives to lists."""
        response = self.changelist_view(_as_get(request))
        return _retold(response, template, context | {"frame": f"{TEMPLATES}/list_frame.html"})

    def form_page(self, request: HttpRequest, pk: Any, template: str, /, **context: Any) -> Any:
        """The same in place of a row's form or, without a `pk`, of the form that adds one."""
        response = self.changeform_view(_as_get(request), pk and str(pk))
        return _retold(response, template, context | {"frame": f"{TEMPLATES}/form_frame.html"})


def _as_get(request: HttpRequest) -> HttpRequest:
    """So that Django's view shows its page, and does not take what was posted for its own."""
    reading = copy(request)
    reading.method, reading.POST = "GET", QueryDict()
    return reading


def _retold(response: Any, template: str, context: dict[str, Any]) -> Any:
    if response.status_code == 200:  # Django redirects if the row is gone.
        response.template_name = f"{TEMPLATES}/{template}.html"
        response.context_data.update(context)
    return response


class ReadOnlyAdmin(BaseAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
