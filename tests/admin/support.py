"""Emails in each state, reached by really sending them, and ways to use the pages."""

import html
import re
from contextlib import suppress

from bs4 import BeautifulSoup
from django.db import transaction
from django.urls import reverse
from django.utils.html import strip_tags

from django_idemmail.exceptions import DeliveryError
from django_idemmail.models import Email
from example_project.smtp_server import DROP
from tests.support.mail import message

ALWAYS = float("inf")


def url(name, *args):
    return reverse(f"admin:django_idemmail_{name}", args=args)


def page_of(email):
    return url("email_change", email.pk)


def words(response):
    assert response.status_code == 200
    return " ".join(html.unescape(strip_tags(response.text)).split())


def listed(client, model="email", **query):
    response = client.get(url(f"{model}_changelist"), query)
    assert response.status_code == 200
    return list(response.context["cl"].result_list)


def soup(response):
    assert response.status_code == 200
    return BeautifulSoup(response.text, "html.parser")


def text_of(element):
    return " ".join(element.get_text(" ").split())


def said(response):
    """The messages on a page, each with its level."""
    return [(item["class"][0], text_of(item)) for item in soup(response).select(".messagelist li")]


class Form:
    """A change form that stays open, and posts what a browser would."""

    def __init__(self, client, target, response=None):
        self.client, self.target, self.values = client, target, {}
        form = soup(response or client.get(target)).select_one("#content form")
        for field in form.select("[name]:is(input, select, textarea):not([disabled])"):
            self.values.setdefault(field["name"], []).extend(self._values_of(field))

    @staticmethod
    def _values_of(field):
        if field.name == "select":
            return [option["value"] for option in field.select("[selected]")]
        if field.name == "textarea":
            return [field.text.removeprefix("\n")]
        if field["type"] == "checkbox":
            return ["on"] * field.has_attr("checked")
        return [] if field["type"] == "submit" else [field.get("value", "")]

    def save(self, **edits):
        return self.client.post(self.target, self.values | edits, follow=True)


def confirmation(response):
    """The target and the data of a confirmation page's form."""
    assert response.status_code == 200
    target = re.search(r'<form method="post" action="([^"]+)"', response.text)[1]
    return html.unescape(target), {
        "seen": re.search(r'name="seen" value="(.*?)"', response.text)[1]
    }


def act(client, name, pk):
    return client.post(*confirmation(client.get(url(name, pk))), follow=True)


def stored(*args, **fields):
    built = message(*args, **fields)
    with suppress(DeliveryError):
        built.send()
    return Email.objects.get(pk=built.idemmail_status.id)


def failed(smtp, *args, **fields):
    smtp.fail("DOT", "554 5.7.1 looks like spam")
    return stored(*args, **fields)


def unknown(smtp, *args, **fields):
    smtp.lose_reply()
    return stored(*args, **fields)


def held(smtp, *args, key="held", **fields):
    """Needs real commits. The server stays down until `smtp.recover()`."""
    smtp.drop_connections()
    smtp.fail("CONNECT", DROP, times=ALWAYS)
    with transaction.atomic():
        email = stored(*args, key=key, **fields)
    email.refresh_from_db()
    return email
