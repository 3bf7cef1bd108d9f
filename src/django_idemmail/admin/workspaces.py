from typing import Any

from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import Count, OuterRef, QuerySet, Subquery
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_idemmail import monitoring
from django_idemmail.admin.forms import EditForm
from django_idemmail.admin.resources import ApiAdmin
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.models import Email, IdempotencyKey, Workspace


def _holds_djangos_keys(*workspaces: Workspace) -> bool:
    """Under another name, or once deleted, a new one would take its place, with no keys."""
    named = Database().rows(Workspace).filter(name=config().workspace)
    return named.filter(pk__in=[workspace.pk for workspace in workspaces]).exists()


class WorkspaceForm(EditForm):
    def clean_name(self) -> str:
        if self.editing and "name" in self.changed_data and _holds_djangos_keys(self.instance):
            raise ValidationError(
                _(
                    "The WORKSPACE setting names this workspace. Renaming it would lose the keys "
                    "of Django's mail, which could then go out twice."
                )
            )
        return self.cleaned_data["name"]


class WorkspaceAdmin(ApiAdmin):
    form = WorkspaceForm
    list_display = ["name", "credits", "daily_limit", "used_today", "emails_today"]
    ordering = ["name"]
    search_fields = ["name"]
    readonly_fields = ["used_today", "emails_today"]

    def in_menu(self, request: HttpRequest) -> bool:
        """A site that serves the API needs a way to its first workspace."""
        return super().in_menu(request) or _api_is_served()

    def get_queryset(self, request: HttpRequest) -> QuerySet[Workspace]:
        (today,) = monitoring.last_days(1)
        own = Email.objects.filter(monitoring.created_on(today), workspace=OuterRef("pk"))
        count = own.values("workspace").annotate(count=Count("*")).values("count")
        return super().get_queryset(request).annotate(email_count=Subquery(count))

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        limits = ["credits", "daily_limit", "per_second_limit", "hourly_forward_limit"]
        fieldsets = [(None, {"fields": ["name"]}), (_("Limits of the API"), {"fields": limits})]
        return [*fieldsets, (_("Usage"), {"fields": self.readonly_fields})] if obj else fieldsets

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        if _holds_djangos_keys(*objs):
            return [], {}, set(), [gettext("The keys of Django's mail, while WORKSPACE names it")]
        # Django would load every email, content and all, to list what stands in the way.
        emails = Database().rows(Email).filter(workspace__in=[workspace.pk for workspace in objs])
        if emails.exists():
            return [], {}, set(), [gettext("Emails, until they have left the history")]
        deleted, counts, lacking, protected = super().get_deleted_objects(objs, request)
        return deleted, counts, lacking - {IdempotencyKey._meta.verbose_name}, protected

    @admin.display(description=_("recipients today (UTC)"))
    def used_today(self, workspace: Workspace) -> int | str:
        return workspace.used_today if workspace.metered else gettext("Not metered")

    @admin.display(description=_("emails today"))
    def emails_today(self, workspace: Any) -> str:
        url = self.url(Email, workspace=workspace.pk, when=1)
        return format_html('<a href="{}">{}</a>', url, workspace.email_count or 0)


def _api_is_served() -> bool:
    try:
        reverse("idemmail:openapi")
    except NoReverseMatch:
        return False
    return True
