from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext_lazy as _

from django_idemmail.models.workspace import Resource


class Audience(Resource):
    id_prefix = "aud"

    name = models.CharField(_("name"), max_length=200)

    class Meta:
        verbose_name = _("audience")
        verbose_name_plural = _("audiences")
        constraints = [
            models.UniqueConstraint(fields=["workspace", "name"], name="idemmail_audience_name")
        ]

    def __str__(self) -> str:
        return self.name


class Contact(Resource):
    id_prefix = "con"

    email = models.EmailField(_("email address"))
    first_name = models.CharField(_("first name"), max_length=200, blank=True)
    last_name = models.CharField(_("last name"), max_length=200, blank=True)
    custom_fields = models.JSONField(_("custom fields"), default=dict, blank=True)
    unsubscribed = models.BooleanField(
        _("unsubscribed"),
        default=False,
        help_text=_(
            "Gets no mail that this workspace sends through the API, not even receipts. "
            "Mail that the site itself sends is not affected."
        ),
    )
    audiences = models.ManyToManyField(
        Audience, blank=True, related_name="contacts", verbose_name=_("audiences")
    )

    class Meta:
        verbose_name = _("contact")
        verbose_name_plural = _("contacts")
        constraints = [
            models.UniqueConstraint(fields=["workspace", "email"], name="idemmail_contact_email")
        ]

    def __str__(self) -> str:
        return self.email

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.email = self.email.lower()  # Recipients are looked up in this form.
        super().save(*args, **kwargs)

    def clean(self) -> None:
        self.email = self.email.lower()
        if self.custom_fields is None:  # What a form makes of an empty box.
            self.custom_fields = {}
        if not isinstance(self.custom_fields, dict):
            raise ValidationError({"custom_fields": _("Enter a JSON object.")})
