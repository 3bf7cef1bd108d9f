"""The page that sends a copy of an email."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _

from django_idemmail.accept import copies
from django_idemmail.admin import outcomes
from django_idemmail.admin.actions import outside_transactions
from django_idemmail.admin.base import permitted
from django_idemmail.admin.email_page import EmailPage
from django_idemmail.admin.submissions import Submission, form_token
from django_idemmail.database import Database
from django_idemmail.exceptions import IdemmailError
from django_idemmail.message import address_lists
from django_idemmail.message.addresses import mailbox
from django_idemmail.models import Email
from django_idemmail.models.email import search_form

_REQUIREMENT = _("Only sent or failed mail whose content is kept can be copied.")


class CopyForm(forms.Form):
    to = forms.CharField(label=_("Send it to"))

    def __init__(self, email: Email, data: Any, *, may_read: bool) -> None:
        first = ", ".join(email.addresses.get("to") or [email.recipient])
        super().__init__(data, initial={"to": first})
        self.email, self.may_read = email, may_read

    def clean_to(self) -> list[str]:
        try:
            addresses = address_lists.parse(self.cleaned_data["to"].strip(",; "))
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None
        if not 0 < len(addresses) <= address_lists.MOST_ADDRESSES:
            text = _("Enter 1 to %(count)d addresses.")
            raise forms.ValidationError(text % {"count": address_lists.MOST_ADDRESSES})
        further = self.email.further_recipients.values_list("address", flat=True)
        new = {search_form(mailbox(one)) for one in addresses} - {self.email.recipient, *further}
        if new and not self.may_read:  # Or anyone could read mail by sending it to themselves.
            raise forms.ValidationError(
                _("Sending it to another address takes the permission “Can view email content”.")
            )
        return addresses


class CopyingPage(EmailPage):
    def get_urls(self) -> list[URLPattern]:
        view = outside_transactions(self.copy_view)
        return [self.route("<uuid:pk>/copy/", view, "copy"), *super().get_urls()]

    def has_resend_permission(self, request: HttpRequest, obj: Email | None = None) -> bool:
        return permitted(request, "resend_email")

    def buttons(self, request: HttpRequest, row: Any) -> list[dict[str, Any]]:
        buttons = super().buttons(request, row)
        if self.has_resend_permission(request, row) and _copyable(row):
            buttons.append({"label": _("Send a copy"), "url": self.url(Email, "copy", row.pk)})
        return buttons

    def copy_view(self, request: HttpRequest, pk: UUID) -> HttpResponse:
        email, posted = self.viewable(request, pk), request.method == "POST"
        if not self.has_resend_permission(request, email):
            raise PermissionDenied
        back = self.url(Email, "change", pk)
        if not _copyable(email):
            self.message_user(request, _REQUIREMENT, messages.WARNING)
            return HttpResponseRedirect(back)
        may_read = self.has_content_permission(request, email)
        form = CopyForm(email, request.POST if posted else None, may_read=may_read)
        if form.is_valid():
            try:
                return self._send(request, email, form.cleaned_data["to"])
            except (IdemmailError, ValueError) as error:
                form.add_error("to", str(error))
        return self.form_page(request, pk, "copy", form=form, back=back, form_token=form_token())

    def _send(self, request: HttpRequest, email: Email, to: list[str]) -> HttpResponse:
        copy_id, by = Submission(request).id, request.user.get_username()
        if copies.send_copy(email, to, by, copy_id=copy_id, later=True):
            self.log_change(request, email, str(_("Queued a copy.")))
            outcomes.send_now([copy_id])
        if outcome := outcomes.of_emails([copy_id]).get(copy_id):
            self.report(request, [outcome])
            return HttpResponseRedirect(self.url(Email, "change", copy_id))
        self.message_user(request, _REQUIREMENT, messages.WARNING)
        return HttpResponseRedirect(self.url(Email, "change", email.pk))


def _copyable(email: Email) -> bool:
    return Database().rows(Email).filter(copies.copyable(), pk=email.pk).exists()
