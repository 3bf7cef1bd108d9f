from typing import Any

from django.contrib import admin, messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _
from django.views.decorators.debug import sensitive_variables

from django_idemmail import clock
from django_idemmail.admin.actions import Action, ActionsAdmin
from django_idemmail.admin.cells import badge, time_column
from django_idemmail.admin.resources import ResourceAdmin
from django_idemmail.admin.submissions import Submission
from django_idemmail.database import Database
from django_idemmail.models import ApiKey, Status
from django_idemmail.models.api_key import SECRET_LENGTH, secret_from

REVOKE = Action(
    "revoke",
    _("Revoke"),
    lambda: Q(revoked_at__isnull=True),
    lambda key, by: key.revoke(),
    consequence=_("Requests with the key are refused from now on. This cannot be undone."),
    requirement=_("Only an active API key can be revoked."),
    done=_("Revoked."),
)


class ApiKeyAdmin(ActionsAdmin, ResourceAdmin):
    list_display = ["name", "state", "workspace", "scope", "hint", "last_used", "created"]
    readonly_fields = ["state", "hint", "last_used", "revoked"]
    search_fields = ["name", "last_four"]
    decisions = [REVOKE]
    actions = [REVOKE.for_selection()]

    last_used = time_column("last_used_at", _("last used"))
    revoked = time_column("revoked_at", _("revoked"))

    def describe(self, row: ApiKey) -> str:
        return f"{row.name} …{row.last_four} ({row.workspace})"

    def has_revoke_permission(self, request: HttpRequest, obj: ApiKey | None = None) -> bool:
        return self.has_change_permission(request, obj)

    @sensitive_variables()
    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if "name" in form.changed_data and obj.holds_name:
            # To rotate a key, the old one must work beside the new one for a while.
            obj.namesakes().update(holds_name=None)
        if change:
            super().save_model(request, obj, form, change)
        else:
            obj.issue(Submission(request).secret(SECRET_LENGTH))

    @sensitive_variables()
    def response_add(self, request: HttpRequest, obj: Any, *args: Any, **kw: Any) -> HttpResponse:
        if clock.since(obj.created_at) > clock.MINUTE:  # No double click: the page was reloaded.
            text = _("This API key was added earlier. Its secret cannot be shown again.")
            self.message_user(request, text, messages.WARNING)
            return HttpResponseRedirect(self.url(ApiKey))
        # No redirect: a message would leave the secret in a cookie or in the session table.
        return self.form_page(
            request,
            None,
            "new_api_key",
            api_key=obj,
            secret=secret_from(Submission(request).secret(SECRET_LENGTH)),
            older=obj.namesakes().using(Database().alias),
        )

    @admin.display(description=_("state"))
    def state(self, key: ApiKey) -> str:
        if key.revoked_at:
            return badge(Status.CANCELED, _("Revoked"))
        return badge(Status.SENT, _("Active"))

    @admin.display(description=_("ends in"))
    def hint(self, key: ApiKey) -> str:
        return format_html("<code>…{}</code>", key.last_four)
