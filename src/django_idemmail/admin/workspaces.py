from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import BigIntegerField, BooleanField, Count, OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce, Greatest
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_idemmail import monitoring
from django_idemmail.admin.cells import number
from django_idemmail.admin.forms import EditForm
from django_idemmail.admin.resources import ApiAdmin
from django_idemmail.admin.submissions import Submission
from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.models import Email, IdempotencyKey, Workspace

_MOST_CREDITS = 10**12


def _holds_djangos_keys(*workspaces: Workspace) -> bool:
    """Under another name, or once deleted, a new one would take its place, with no keys."""
    named = Database().rows(Workspace).filter(name=config().workspace)
    return named.filter(pk__in=[workspace.pk for workspace in workspaces]).exists()


class WorkspaceForm(EditForm):
    """Credits are spent while the form is open, so they are added, never set."""

    add_credits = forms.IntegerField(
        label=_("Add credits"),
        help_text=_("Each recipient of an API email costs one. A negative number takes some away."),
        required=False,
        min_value=-_MOST_CREDITS,
        max_value=_MOST_CREDITS,
    )
    free = forms.BooleanField(
        label=_("Free sending"),
        help_text=_("No credits are needed, and any that are left are dropped."),
        required=False,
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["free"] = self.instance.credits is None

    def clean(self) -> None:
        super().clean()
        made_free = "free" in self.changed_data and self.cleaned_data["free"]
        if made_free and self.cleaned_data.get("add_credits"):
            self.add_error("add_credits", _("Free sending needs no credits."))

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
    submission_field = "last_submission"
    list_display = ["name", "balance", "daily_limit", "used_today", "emails_today"]
    ordering = ["name"]
    search_fields = ["name"]
    readonly_fields = ["balance", "used_today", "emails_today"]

    def in_menu(self, request: HttpRequest) -> bool:
        """A site that serves the API needs a way to its first workspace."""
        return super().in_menu(request) or _api_is_served()

    def get_queryset(self, request: HttpRequest) -> QuerySet[Workspace]:
        (today,) = monitoring.last_days(1)
        own = Email.objects.filter(monitoring.created_on(today), workspace=OuterRef("pk"))
        count = own.values("workspace").annotate(count=Count("*")).values("count")
        return super().get_queryset(request).annotate(email_count=Subquery(count))

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        credits = ["balance", "add_credits", "free"] if obj else ["credits"]
        limits = ["daily_limit", "per_second_limit", "hourly_forward_limit"]
        usage = ["used_today", "emails_today"] if obj else []
        # One set: some themes put each on a tab of its own.
        return [(None, {"fields": ["name", *credits, *limits, *usage]})]

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, *args, **kwargs)
        # A theme styles only the widgets of model fields.
        alike: dict[str, Any] = {"add_credits": BigIntegerField(), "free": BooleanField()}
        for name, like in alike.items():
            styled: Any = self.formfield_for_dbfield(like, request)
            form.base_fields[name].widget = styled.widget
        return form

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        row = Database().rows(Workspace).filter(pk=obj.pk)
        if added := form.cleaned_data["add_credits"]:
            submission = Submission(request).id
            # Never below zero, not even on the way: MariaDB's column has no sign.
            credits = Greatest(Coalesce("credits", 0), -added, output_field=BigIntegerField())
            not_yet = row.exclude(last_submission=submission)
            not_yet.update(credits=credits + added, last_submission=submission)
        elif change and "free" in form.changed_data:
            row.update(credits=None if form.cleaned_data["free"] else Coalesce("credits", 0))
        else:
            return
        text = gettext("Credits now: %(balance)s.")
        self.message_user(request, text % {"balance": self.balance(row.get())})

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        if _holds_djangos_keys(*objs):
            return [], {}, set(), [gettext("The keys of Django's mail, while WORKSPACE names it")]
        # Django would load every email, content and all, to list what stands in the way.
        emails = Database().rows(Email).filter(workspace__in=[workspace.pk for workspace in objs])
        if emails.exists():
            return [], {}, set(), [gettext("Emails, until they have left the history")]
        deleted, counts, lacking, protected = super().get_deleted_objects(objs, request)
        return deleted, counts, lacking - {IdempotencyKey._meta.verbose_name}, protected

    @admin.display(description=_("credits"), ordering="credits")
    def balance(self, workspace: Workspace) -> str:
        return gettext("Free sending") if workspace.credits is None else number(workspace.credits)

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
