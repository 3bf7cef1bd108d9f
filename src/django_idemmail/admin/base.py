"""What all of these pages share."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.contrib.admin.views.main import PAGE_VAR
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.translation import gettext as _

from django_idemmail.admin.paging import CappedPaginator
from django_idemmail.database import Database

TEMPLATES = "admin/django_idemmail"


def permitted(request: HttpRequest, codename: str) -> bool:
    return request.user.has_perm(f"django_idemmail.{codename}")


def badge(kind: str, label: object) -> str:
    return format_html('<span class="idem-badge idem-{}">{}</span>', kind, label)


class BaseAdmin(admin.ModelAdmin):
    change_list_template = f"{TEMPLATES}/list.html"
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER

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

    def url(self, model: type[Model], page: str = "changelist", *args: object, **query: Any) -> str:
        name = f"admin:django_idemmail_{model._meta.model_name}_{page}"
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

    def page(self, request: HttpRequest, template: str, /, **context: Any) -> TemplateResponse:
        request.current_app = self.admin_site.name
        common = {
            **self.admin_site.each_context(request),
            "opts": self.opts,
            "media": self.media,
            "has_view_permission": self.has_view_permission(request),
            "original": context["title"],
        }
        return TemplateResponse(request, f"{TEMPLATES}/{template}.html", common | context)


class ReadOnlyAdmin(BaseAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
