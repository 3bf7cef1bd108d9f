"""What a workspace owns, for the HTTP API."""

from contextlib import suppress
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db import IntegrityError
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from django_idemmail.admin import filters, search
from django_idemmail.admin.base import BaseAdmin
from django_idemmail.admin.forms import EditForm
from django_idemmail.admin.submissions import Submission, form_token
from django_idemmail.admin.terms import Term
from django_idemmail.database import Database
from django_idemmail.models import Contact, Domain, Workspace
from django_idemmail.models.domain import canonical_domain


class ApiAdmin(BaseAdmin):
    """Stays out of the menu until there is a workspace, as on a site that uses only the backend."""

    form = EditForm
    submission_field = "pk"
    """Where a new row keeps the id of the submission that added it."""

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        perms = super().get_model_perms(request)
        return perms if any(perms.values()) and self.in_menu(request) else {}

    def in_menu(self, request: HttpRequest) -> bool:
        if "idemmail_has_workspaces" not in (memo := vars(request)):
            memo["idemmail_has_workspaces"] = Database().rows(Workspace).exists()
        return memo["idemmail_has_workspaces"]

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kw: Any) -> Any:
        context["form_token"] = form_token()
        return super().render_change_form(request, context, *args, **kw)

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        if request.method != "POST":
            return super().changeform_view(request, *args, **kwargs)
        db = Database()
        with db.atomic():
            # SQLite lets a transaction wait for another writer only if it has not yet read.
            db.rows(Workspace).filter(pk=0).update(usage=0)
            return super().changeform_view(request, *args, **kwargs)

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        """The second post of a double click finds its row taken, and is answered as the first."""
        if request.method != "POST":
            return super().add_view(request, *args, **kwargs)
        added = self.get_queryset(request).filter(**{self.submission_field: Submission(request).id})
        try:
            response: Any = super().add_view(request, *args, **kwargs)
        except IntegrityError:
            if not added.exists():
                raise
        else:
            if not (getattr(response, "context_data", {}).get("errors") and added.exists()):
                return response
        return self.response_add(request, added.get())

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Any:
        row = super().save_form(request, form, change)
        if not change:
            setattr(row, self.submission_field, Submission(request).id)
        return row

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        # The API writes these rows too: saving it all would undo a charge or a revocation.
        changed = [
            field.name
            for field in self.opts.concrete_fields
            if field.name in form.changed_data or getattr(field, "auto_now", False)
        ]
        obj.save(update_fields=changed if change else None)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """What goes with the rows is counted, where Django would give each a line."""
        _lines, counts, lacking, protected = super().get_deleted_objects(objs, request)
        counts.pop(str(Contact.audiences.through._meta.verbose_name_plural), None)
        lines = [f"{capfirst(self.opts.verbose_name)}: {self.describe(row)}" for row in objs]
        return lines, counts, lacking, protected


class ResourceAdmin(ApiAdmin):
    list_filter = [filters.WorkspaceFilter]
    list_select_related = ["workspace"]
    ordering = ["-pk"]
    search_fields = ["name"]

    def describe(self, row: Any) -> str:
        return f"{row} ({row.workspace})"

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
    list_display = ["name", "workspace", "created"]

    def find(self, rows: QuerySet[Any], term: Term) -> search.Found:
        with suppress(UnicodeError):  # Names are stored in Punycode.
            term.words = [canonical_domain(word) for word in term.words]
        return super().find(rows, term)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Django asks this before it shows its question, and again before it deletes."""
        staying = Database().rows(Domain).exclude(pk__in=[domain.pk for domain in objs])
        for workspace in dict.fromkeys(domain.workspace for domain in objs):
            if not staying.filter(workspace=workspace).exists():
                text = _("With its last domain gone, “%(name)s” may send from any address.")
                self.message_user(request, text % {"name": workspace}, messages.WARNING)
        return super().get_deleted_objects(objs, request)
