from django.core.exceptions import ValidationError
from django.core.validators import DomainNameValidator, MaxLengthValidator
from django.db import models
from django.utils.encoding import punycode
from django.utils.translation import gettext_lazy as _

from django_idemmail.models.workspace import Resource

_LONGEST = 253


def canonical_domain(name: str) -> str:
    return punycode(name.strip().removesuffix(".").lower())


def unicode_domain(name: str) -> str:
    try:
        return name.encode().decode("idna")
    except UnicodeError:  # Python knows only IDNA 2003.
        return name


class Domain(Resource):
    """A workspace that has domains may send only from them."""

    id_prefix = "dom"

    name = models.CharField(
        _("name"),
        max_length=_LONGEST,
        help_text=_("Such as example.com. Its DNS records are not checked."),
    )

    class Meta:
        verbose_name = _("domain")
        verbose_name_plural = _("domains")
        constraints = [
            models.UniqueConstraint(fields=["workspace", "name"], name="idemmail_domain_name")
        ]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if not self.name:
            return
        try:
            self.name = canonical_domain(self.name)
            DomainNameValidator()(self.name)
            MaxLengthValidator(_LONGEST)(self.name)  # Punycode is longer than what was typed.
        except (UnicodeError, ValidationError):
            message = _("Enter a domain name, such as example.com.")
            raise ValidationError({"name": message}) from None
