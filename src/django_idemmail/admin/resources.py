"""What a workspace owns, for the HTTP API."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from django_idemmail.admin import filters
from django_idemmail.admin.base import BaseAdmin
from django_idemmail.database import Database
from django_idemmail.models import Audience, Contact, Workspace


class ApiAdmin(BaseAdmin):
    """Stays out of the menu until there is a workspace, as on a site that uses only the backend."""

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        perms = super().get_model_perms(request)
        return perms if any(perms.values()) and self.in_menu(request) else {}

    def in_menu(self, request: HttpRequest) -> bool:
        if "idemmail_has_workspaces" not in (memo := vars(request)):
            memo["idemmail_has_workspaces"] = Database().rows(Workspace).exists()
        return memo["idemmail_has_workspaces"]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        # The API writes these rows too: saving it all would undo a charge or a revocation.
        changed = [
            field.name
            for field in self.opts.concrete_fields
            if field.name in form.changed_data or getattr(field, "auto_now", False)
        ]
        obj.save(update_fields=changed if change else None)


class ResourceAdmin(ApiAdmin):
    list_filter = [filters.WorkspaceFilter]
    list_select_related = ["workspace"]
    ordering = ["-pk"]
    search_fields = ["name"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["api_id", *self.readonly_fields] if obj else []

    def get_form(self, request: HttpRequest, obj: Any = None, *args: Any, **kwargs: Any) -> Any:
        form = super().get_form(request, obj, *args, **kwargs)
        for name, field in form.base_fields.items():
            if name == "workspace":
                # Not read-only, which would leave it out of the check for a taken name.
                field.disabled = obj is not None
            elif isinstance(field, forms.ModelChoiceField):
                _offer_own(field, obj)
        return form

    @admin.display(description=_("id in the API"))
    def api_id(self, resource: Any) -> str:
        return format_html("<code>{}</code>", resource.public_id)


def _offer_own(field: Any, owner: Any) -> None:
    if owner:
        field.queryset = field.queryset.filter(workspace=owner.workspace_id)
    else:
        field.queryset = field.queryset.select_related("workspace")
        field.label_from_instance = lambda choice: f"{choice} ({choice.workspace})"


class DomainAdmin(ResourceAdmin):
    list_display = ["name", "workspace", "created_at"]


class AudienceAdmin(ResourceAdmin):
    list_display = ["name", "workspace", "contacts", "created_at"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Audience]:
        return super().get_queryset(request).annotate(contact_count=Count("contacts"))

    @admin.display(description=_("contacts"), ordering="contact_count")
    def contacts(self, audience: Any) -> str:
        url = self.url(Contact, audience=audience.pk)
        return format_html('<a href="{}">{}</a>', url, audience.contact_count)


class AudienceFilter(filters.Filter):
    """Reached from an audience's count of contacts."""

    title = _("audience")
    parameter_name = "audience"

    def lookups(self, request: HttpRequest, model_admin: Any) -> filters.Choices:
        return [(value, _("The chosen audience")) for value in filter(None, [self.value()])]

    def condition(self, value: str) -> Q:
        return Q(audiences=UUID(value))


class SubscriptionFilter(filters.Filter):
    title = _("subscription")
    parameter_name = "unsubscribed"

    def lookups(self, request: HttpRequest, model_admin: Any) -> filters.Choices:
        return [("no", _("Subscribed")), ("yes", _("Unsubscribed"))]

    def condition(self, value: str) -> Q:
        return Q(unsubscribed={"yes": True, "no": False}[value])


class ContactForm(forms.ModelForm):
    def clean(self) -> None:
        super().clean()
        workspace = self.cleaned_data.get("workspace")
        audiences = self.cleaned_data.get("audiences", ())
        if workspace and any(one.workspace_id != workspace.pk for one in audiences):
            self.add_error("audiences", _("Choose audiences of this workspace."))


class ContactAdmin(ResourceAdmin):
    form = ContactForm
    list_display = ["email", "first_name", "last_name", "workspace", "subscribed", "created_at"]
    list_filter = [filters.WorkspaceFilter, SubscriptionFilter, AudienceFilter]
    search_fields = ["email", "first_name", "last_name"]

    @admin.display(description=_("subscribed"), boolean=True)
    def subscribed(self, contact: Contact) -> bool:
        return not contact.unsubscribed
