"""The API's email templates. The form previews what is typed, in a frame, without saving it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_idemmail import templating
from django_idemmail.admin import sandbox
from django_idemmail.admin.base import TEMPLATES
from django_idemmail.admin.cells import time_column
from django_idemmail.admin.forms import EditForm
from django_idemmail.admin.resources import ResourceAdmin
from django_idemmail.models import Template

_SAMPLE = "sample-"


class TemplateForm(EditForm):
    def is_multipart(self) -> bool:
        # The page posts the HTML twice, and URL encoding could take that past Django's limit.
        return True


class TemplateAdmin(ResourceAdmin):
    form = TemplateForm
    change_form_template = f"{TEMPLATES}/template.html"
    list_display = ["name", "alias", "workspace", "subject", "updated", "preview"]
    search_fields = ["name", "alias", "subject"]

    updated = time_column("updated_at", _("updated"))

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("preview/", self.preview_view, "preview"),
            self.route("<uuid:pk>/preview/", self.preview_view, "preview"),
            *super().get_urls(),
        ]

    def render_change_form(self, request: HttpRequest, context: Any, *args: Any, **kw: Any) -> Any:
        saved = context["original"]
        context["preview_url"] = self.url(Template, "preview", *([saved.pk] if saved else []))
        with suppress(templating.TemplateError):  # The form says what is wrong.
            used = templating.variables_in(*_typed(request, saved or Template()).values())
            context["samples"] = {name: request.POST.get(_SAMPLE + name, "") for name in used}
        return super().render_change_form(request, context, *args, **kw)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        for warning in _warnings(obj.parts):
            self.message_user(request, warning, messages.WARNING)

    def preview_view(self, request: HttpRequest, pk: UUID | None = None) -> HttpResponse:
        if not (pk or self.has_add_permission(request)):
            raise PermissionDenied
        parts = _typed(request, self.viewable(request, pk) if pk else Template())
        samples = {
            name.removeprefix(_SAMPLE): value
            for name, value in request.POST.items()
            if name.startswith(_SAMPLE) and value
        }
        context: dict[str, Any] = {"warnings": list(_warnings(parts))}
        try:
            context |= {part: _shown(part, source, samples) for part, source in parts.items()}
            context["html"] = sandbox.inert(context["html"])
        except templating.TemplateError as error:
            context["problem"] = error
        return sandbox.page(render_to_string(f"{TEMPLATES}/template_preview.html", context))

    @admin.display(description=_("preview"))
    def preview(self, template: Template) -> str:
        url = self.url(Template, "change", template.pk)
        return format_html('<a href="{}#preview" class="viewlink">{}</a>', url, _("Preview"))


def _typed(request: HttpRequest, saved: Template) -> dict[str, str]:
    return {part: request.POST.get(part, source) for part, source in saved.parts.items()}


def _warnings(parts: Mapping[str, str]) -> Iterator[str]:
    for part, source in parts.items():
        if stray := templating.unsupported_syntax(source):
            text = gettext(
                "%(field)s: “%(found)s” is not a variable, and reaches recipients as it is typed. "
                "A variable looks like {{name}}."
            )
            field: Any = Template._meta.get_field(part)
            yield text % {"field": capfirst(field.verbose_name), "found": stray[0]}


def _shown(part: str, source: str, samples: Mapping[str, Any]) -> str:
    """A variable with neither a sample value nor a default stands for itself."""
    used = templating.variables_in(source)
    variables = {name: "{{" + name + "}}" for name, required in used.items() if required}
    try:
        filled = getattr(templating.fill({part: source}, {**variables, **samples}), part)
    except templating.InvalidAddress:  # Until its variables make an address.
        return source
    return filled if isinstance(filled, str) else ", ".join(filled)
