"""This package's API as the provider, behind a proxy that loses its replies."""

import pytest
from django.conf import settings

from django_idemmail.exceptions import DeliveryUnknown
from django_idemmail.models import Email
from django_idemmail.transports import emailit, frontmail
from tests.api.support import Api
from tests.providers.server import EMAILIT, FRONTMAIL
from tests.providers.test_emailit import inline_image
from tests.support.mail import message, send
from tests.support.processes import wait_until
from tests.support.proxy import Proxy

SERVER = """
    from django.core.servers.basehttp import run
    from django.core.wsgi import get_wsgi_application
    tell = lambda port: print(port, flush=True)
    run("127.0.0.1", 0, get_wsgi_application(), threading=True, on_bind=tell)
"""


@pytest.fixture
def proxy(smtp, processes):
    """In front of a site whose own mail goes to `smtp`."""
    site = processes.script(SERVER, IDEMMAIL=settings.IDEMMAIL)
    with Proxy(int(site.stdout.readline())) as started:
        yield started


@pytest.fixture
def options(proxy):
    api = Api()
    api.add_template(alias="any", to="{{to}}", subject="{{subject}}", text="{{text}}")
    return {"api_key": api.secret, "base_url": f"http://127.0.0.1:{proxy.port}"}


def delivered(count):
    wait_until(lambda: not Email.objects.exclude(status="sent").exists())
    return Email.objects.exclude(source="backend").count() == count


@pytest.mark.parametrize(("backend", "more"), [(EMAILIT, {}), (FRONTMAIL, {"template_id": "any"})])
def test_lost_replies_end_in_one_email(smtp, proxy, options, configure, backend, more):
    configure(SERVICES=[{"BACKEND": backend, "OPTIONS": options | more}])
    proxy.replies_to_drop = 3
    email = Email.objects.get(pk=send().id)
    assert email.attempts == 4
    assert delivered(1)
    assert smtp.subjects == ["Receipt"]
    assert Email.objects.exclude(pk=email.pk).get().pk.hex in email.provider_id


def test_a_batch_with_lost_replies(smtp, proxy, options):
    backend = frontmail.EmailBackend(**options, template_id="any")
    proxy.replies_to_drop = 2
    with pytest.raises(DeliveryUnknown, match="template_not_found"):
        backend.send_messages([message("One"), message(template_id="gone"), message("Two")])
    assert delivered(2)
    assert (sorted(smtp.subjects), proxy.replies_to_drop) == (["One", "Two"], 0)


def test_the_recipient_gets_what_was_sent(smtp, options):
    mail = message(
        "Účtenka",
        "Díky {{name}}",
        to=['"Doe, Ann" <ann@example.com>'],
        bcc=["eve@example.com"],
        headers={"X-Order": "7"},
        alternatives=[("<img src='cid:logo'>", "text/html")],
        attachments=[("a.csv", "ž;1", "text/csv"), inline_image()],
    )
    emailit.EmailBackend(**options).send_messages([mail])
    assert delivered(1)
    (received,) = smtp.received
    got = received.message
    assert received.recipients == ["ann@example.com", "eve@example.com"]
    assert (got["Subject"], got["X-Order"], got["Bcc"]) == ("Účtenka", "7", None)
    parts = {part.get_content_type(): part for part in got.walk()}
    assert parts["text/plain"].get_content().strip() == "Díky {{name}}"
    assert parts["text/csv"].get_content() == "ž;1"
    assert (parts["image/png"]["Content-ID"], parts["image/png"].get_content()) == (
        "<logo>",
        b"\x89PNG",
    )
