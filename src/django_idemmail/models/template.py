from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.utils.translation import gettext_lazy as _

from django_idemmail import templating
from django_idemmail.models.workspace import Resource


class Template(Resource):
    """An email with `{{variables}}`, for both protocols of the API."""

    id_prefix = "tem"

    name = models.CharField(_("name"), max_length=200)
    alias = models.CharField(
        _("alias"),
        max_length=200,
        validators=[RegexValidator(r"\A[\w.-]+\Z", _("Use letters, digits, “-”, “_” and “.”."))],
        help_text=_("What clients may call it in place of its id."),
    )
    from_email = models.CharField(_("from"), max_length=500, blank=True)
    to = models.CharField(
        _("to"),
        max_length=2000,
        blank=True,
        help_text=_("Such as {{name}} <{{email}}>. Frontmail's protocol needs it."),
    )
    reply_to = models.CharField(
        _("reply to"),
        max_length=2000,
        blank=True,
        db_default="",
        default="",
        help_text=_("Addresses, with commas between."),
    )
    subject = models.CharField(_("subject"), max_length=998, blank=True)
    html = models.TextField(_("HTML"), blank=True)
    text = models.TextField(_("text"), blank=True)

    class Meta:
        verbose_name = _("template")
        verbose_name_plural = _("templates")
        constraints = [
            models.UniqueConstraint(fields=["workspace", "alias"], name="idemmail_template_alias")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def parts(self) -> dict[str, str]:
        """For `templating.fill()`."""
        return {part: getattr(self, part) for part in templating.PARTS}

    def clean(self) -> None:
        problems = {}
        for part, source in self.parts.items():
            try:
                templating.check(part, source)
            except templating.TemplateError as error:
                problems[part] = str(error)
        if problems:
            raise ValidationError(problems)
