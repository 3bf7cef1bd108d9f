from typing import Any
from uuid import UUID

from django.contrib import admin
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from django_idemmail.admin import filters
from django_idemmail.admin.cells import number
from django_idemmail.admin.forms import EditForm, JsonObjectField
from django_idemmail.admin.resources import ResourceAdmin
from django_idemmail.admin.terms import ids_in
from django_idemmail.models import Audience, Contact


class AudienceAdmin(ResourceAdmin):
    list_display = ["name", "workspace", "contact_count", "created"]
    readonly_fields = ["contact_count"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Audience]:
        return super().get_queryset(request).annotate(size=Count("contacts"))

    def describe(self, row: Any) -> str:
        contacts = ngettext(
            "Its %(count)s contact is kept.", "Its %(count)s contacts are kept.", row.size
        )
        return f"{super().describe(row)}. {contacts % {'count': number(row.size)}}"

    @admin.display(description=_("contacts"), ordering="size")
    def contact_count(self, audience: Any) -> str:
        url = self.url(Contact, audience=audience.pk)
        return format_html('<a href="{}">{}</a>', url, number(audience.size))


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


class ContactForm(EditForm):
    class Meta:
        field_classes = {"custom_fields": JsonObjectField}

    def clean_custom_fields(self) -> Any:
        """Each custom field is a field of its own: those that were not edited stay as they are."""
        typed = self.cleaned_data["custom_fields"] or {}
        if not (self.editing and "custom_fields" in self.changed_data and isinstance(typed, dict)):
            return self.cleaned_data["custom_fields"]
        shown = self.fields["custom_fields"].to_python(self.first_shown("custom_fields")) or {}
        removed = shown.keys() - typed.keys()
        kept = {k: v for k, v in self.instance.custom_fields.items() if k not in removed}
        # Compared as text, since 1 == True.
        return kept | {
            k: v for k, v in typed.items() if k not in shown or repr(shown[k]) != repr(v)
        }

    def clean(self) -> None:
        super().clean()
        workspace = self.cleaned_data.get("workspace")
        audiences = self.cleaned_data.get("audiences", ())
        if workspace and any(one.workspace_id != workspace.pk for one in audiences):
            self.add_error("audiences", _("Choose audiences of this workspace."))


class ContactAdmin(ResourceAdmin):
    form = ContactForm
    list_display = ["email", "first_name", "last_name", "workspace", "subscribed", "created"]
    list_filter = [filters.WorkspaceFilter, SubscriptionFilter, AudienceFilter]
    search_fields = ["email", "first_name", "last_name", "custom_fields"]

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        """Join and leave audiences, where Django would set them all."""
        if "audiences" in form.changed_data:
            shown = set(ids_in(*form.first_shown("audiences")))
            chosen = {audience.pk for audience in form.cleaned_data["audiences"]}
            form.instance.audiences.add(*chosen - shown)
            form.instance.audiences.remove(*shown - chosen)

    @admin.display(description=_("subscribed"), boolean=True)
    def subscribed(self, contact: Contact) -> bool:
        return not contact.unsubscribed
