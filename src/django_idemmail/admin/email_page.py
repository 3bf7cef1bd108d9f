"""The page of one email, and the URLs that serve its content."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.apps import apps
from django.contrib.admin.exceptions import NotRegistered
from django.contrib.admin.utils import quote
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import NoReverseMatch, URLPattern
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_variables

from django_idemmail import clock, monitoring
from django_idemmail.admin import cells, sandbox, timeline
from django_idemmail.admin.base import TEMPLATES, permitted
from django_idemmail.admin.content import Preview, Unreadable
from django_idemmail.admin.history import HistoryAdmin
from django_idemmail.database import Database
from django_idemmail.delivery import decisions, storage
from django_idemmail.models import Email, IdempotencyKey, Tag, Workspace

_RELATED_LISTED = 20
_TEXT_SHOWN = 100_000


class EmailPage(HistoryAdmin):
    change_form_template = f"{TEMPLATES}/email.html"
    fieldsets = [(None, {"fields": []})]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("<uuid:pk>/preview/", self.preview_view, "preview"),
            self.route("<uuid:pk>/download/", self.download_view, "download"),
            self.route("<uuid:pk>/attachments/<int:number>/", self.attachment_view, "attachment"),
            *super().get_urls(),
        ]

    def has_content_permission(self, request: HttpRequest, obj: Email | None = None) -> bool:
        return permitted(request, "view_email_content")

    @sensitive_variables()
    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kw: Any) -> Any:
        email = context["original"]
        context.update(
            title=email.subject or _("(no subject)"),
            subtitle=None,
            email=email,
            meta=sorted((email.meta or {}).items()),
            tags=Database().rows(Tag).filter(email=email).order_by("pk"),
            about_url=email.about and self._object_page(request, email.about),
            time_format=cells.time_format(),
            **self._about_delivery(request, email),
            **self._about_key(request, email),
            **self._about_content(request, email),
        )
        return super().render_change_form(request, context, *args, **kw)

    def _object_page(self, request: HttpRequest, about: str) -> str | None:
        label, _colon, pk = about.partition(":")
        with suppress(LookupError, ValueError, NotRegistered, NoReverseMatch):
            model = apps.get_model(label)
            if self.admin_site.get_model_admin(model).has_view_permission(request):
                return self.url(model, "change", quote(pk))
        return None

    def _about_delivery(self, request: HttpRequest, email: Email) -> dict[str, Any]:
        db = Database()
        row = db.rows(Email).filter(pk=email.pk)
        related = self.get_queryset(request).order_by("created_at")
        forwards = list(related.filter(original=email)[: _RELATED_LISTED + 1])
        namesakes = related.filter(key_digest=email.key_digest).exclude(pk=email.pk).reverse()
        return {
            "standing": timeline.standing(email),
            "timeline": (history := timeline.Timeline(db, email)),
            "recipients": timeline.recipients(email, history.reports),
            "overdue": row.filter(monitoring.overdue()).exists(),
            "workspace": email.workspace_id
            and db.rows(Workspace).filter(pk=email.workspace_id).first(),
            "forwarded": email.original_id and related.filter(pk=email.original_id).first(),
            "forwards": forwards[:_RELATED_LISTED],
            "more_forwards": len(forwards) > _RELATED_LISTED,
            "namesakes": list(namesakes[:_RELATED_LISTED]) if email.key_digest else [],
        }

    def _about_key(self, request: HttpRequest, email: Email) -> dict[str, Any]:
        if email.key_digest is None:
            return {}
        keys = Database().rows(IdempotencyKey).filter(pk=email.key_digest, email=email)
        live = keys.exclude(expires_at__lte=clock.now())
        key = live.values("expires_at", releasable=decisions.key_releasable()).first()
        may_release = permitted(request, "view_idempotencykey") and permitted(
            request, "release_idempotencykey"
        )
        never = key and cells.is_never(key["expires_at"])
        return {
            "key": key,
            "never_expires": never,
            "can_release_key": may_release and key and key["releasable"],
        }

    def _about_content(self, request: HttpRequest, email: Email) -> dict[str, Any]:
        if not self.has_content_permission(request, email):
            return {"content_kept": _kept(email).exists()}
        try:
            content = Preview.of(email)
        except Unreadable as error:
            return {"content_kept": True, "unreadable": str(error)}
        return {"content_kept": bool(content), "parts": content, "text_shown": _TEXT_SHOWN}

    def _content(self, request: HttpRequest, pk: UUID) -> Preview:
        email = self.viewable(request, pk)
        if not self.has_content_permission(request, email):
            raise PermissionDenied
        try:
            content = Preview.of(email)
        except Unreadable as error:
            raise Http404(_("The stored content cannot be read.")) from error
        if content is None:
            raise Http404(_("The content of this email is not kept."))
        return content

    @sensitive_variables()
    def preview_view(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        return sandbox.preview(self._content(request, pk).html_with_images())

    @sensitive_variables()
    def download_view(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        return sandbox.download(self._content(request, pk).mime, f"{pk}.eml", "message/rfc822")

    @sensitive_variables()
    def attachment_view(self, request: HttpRequest, pk: UUID, number: int) -> HttpResponse:
        attachments = self._content(request, pk).attachments
        if not 0 < number <= len(attachments):
            raise Http404(_("This email has no such attachment."))
        return sandbox.download(attachments[number - 1].data, attachments[number - 1].name)


def _kept(email: Email) -> Any:
    return Database().rows(Email).filter(storage.has_content(), pk=email.pk)
