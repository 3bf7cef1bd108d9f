"""The API's email templates, with a preview."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.html import escape, format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_idemmail import templating
from django_idemmail.admin import sandbox
from django_idemmail.admin.base import TEMPLATES
from django_idemmail.admin.resources import ResourceAdmin
from django_idemmail.models import Template


class TemplateAdmin(ResourceAdmin):
    change_form_template = f"{TEMPLATES}/form.html"
    list_display = ["name", "alias", "workspace", "subject", "updated_at", "preview"]
    search_fields = ["name", "alias", "subject"]

    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("<uuid:pk>/preview/", self.preview_view, "preview"),
            self.route("<uuid:pk>/preview/html/", self.html_view, "html"),
            *super().get_urls(),
        ]

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        context = {"buttons": [{"label": _("Preview"), "url": "../preview/"}]}
        return super().change_view(request, object_id, form_url, context | (extra_context or {}))

    def preview_view(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        template = self.viewable(request, pk)
        title = gettext("Preview of %(name)s") % {"name": template.name}
        try:
            used = templating.variables_in(*template.parts.values())
            shown = {part: _fill(request, template, part) for part in ("subject", "text")}
        except templating.TemplateError as error:
            return self.page(request, "template", title=title, template=template, problem=error)
        for part in ("from_email", "to"):
            shown[part] = getattr(template, part)
            with suppress(templating.TemplateError):  # Until its variables make an address.
                filled = _fill(request, template, part)
                shown[part] = filled if isinstance(filled, str) else ", ".join(filled)
        variables = [(name, request.GET.get(name, "")) for name in used]
        return self.page(
            request, "template", title=title, template=template, shown=shown, variables=variables
        )

    def html_view(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        try:
            return sandbox.preview(_fill(request, self.viewable(request, pk), "html"))
        except templating.TemplateError as error:
            return sandbox.preview(escape(error))

    @admin.display(description=_("preview"))
    def preview(self, template: Template) -> str:
        url = self.url(Template, "preview", template.pk)
        return format_html('<a href="{}" class="viewlink">{}</a>', url, _("Preview"))


def _fill(request: HttpRequest, template: Template, part: str) -> Any:
    """A variable with neither a sample value nor a default stands for itself."""
    source = getattr(template, part)
    used = templating.variables_in(source)
    variables = {name: "{{" + name + "}}" for name, required in used.items() if required}
    variables |= {name: request.GET[name] for name in used if request.GET.get(name)}
    return getattr(templating.fill({part: source}, variables), part)
