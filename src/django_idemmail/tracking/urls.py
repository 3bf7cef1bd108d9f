"""The webhook alone, for a project that does not offer the HTTP API."""

from django.urls import re_path

from django_idemmail.tracking import emailit

urlpatterns = [re_path(r"^webhooks/emailit/?$", emailit.webhook, name="emailit_webhook")]
