import logging
import secrets
import threading
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.management import BaseCommand, CommandError, call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.test import override_settings
from django.urls import reverse

from django_idemmail.models import Email
from example_project.scenes import SCENES, Stage
from example_project.shop.models import Order
from example_project.smtp_server import SMTPServer

ROW = "{:<44}{:>6}{:>10}  {}"


class Command(BaseCommand):
    help = "Empty the example shop, then send its order confirmations through a run of faults."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--serve", action="store_true", help="Then serve the admin.")
        parser.add_argument("--port", type=int, default=8000, help="For --serve (default: 8000).")

    def handle(self, *args: Any, serve: bool, port: int, **options: Any) -> None:
        call_command("migrate", verbosity=0)
        call_command("flush", interactive=False, verbosity=0)
        with mail_server() as smtp, web_server(port if serve else 0) as site_url:
            logging.disable()  # The table tells the story.
            self.stdout.write(ROW.format("What happens", "Asked", "Received", "History"))
            for number, scene in enumerate(SCENES, start=1001):
                order = Order.objects.create(number=number, customer=f"buyer{number}@example.com")
                asked = scene(Stage(order, smtp, site_url))
                history = settled_history(order)
                received = sum(order.customer in mail.recipients for mail in smtp.received)
                self.stdout.write(ROW.format(scene.__doc__, asked, received, history))
            logging.disable(logging.NOTSET)
            self.stdout.write(f"\n'Received' is counted by a real SMTP server on port {smtp.port}.")
            if serve:
                self.serve(site_url)
            else:
                self.stdout.write("Add --serve to see this history in the admin.")

    def serve(self, site_url: str) -> None:
        password = secrets.token_urlsafe(9)
        User.objects.create_superuser("admin", password=password)
        overview = reverse("admin:django_idemmail_overview_changelist")
        self.stdout.write(f"\nOpen {site_url}{overview}")
        self.stdout.write(f"Log in as admin with the password {password} (Ctrl-C stops the server)")
        self.stdout.flush()
        with suppress(KeyboardInterrupt):
            threading.Event().wait()


def settled_history(order: Order) -> str:
    emails = Email.objects.filter(recipient=order.customer)
    deadline = time.monotonic() + 30  # The API delivers after it has answered.
    while emails.filter(status__in=["queued", "sending"]).exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return "; ".join(map(describe, emails)) or "nothing"


def describe(email: Email) -> str:
    attempts = f" on attempt {email.attempts}" if email.attempts > 1 else ""
    repeats = f", {email.repeats} repeat held back" if email.repeats else ""
    delivery = f", {email.delivery}" if email.delivery else ""
    return f"{email.status}{attempts}{repeats}{delivery}"


@contextmanager
def mail_server() -> Iterator[SMTPServer]:
    with SMTPServer() as smtp:
        service = {
            "BACKEND": "django_idemmail.transports.smtp.EmailBackend",
            "OPTIONS": {"host": smtp.host, "port": smtp.port},  # Whichever port was free.
        }
        with override_settings(IDEMMAIL={**settings.IDEMMAIL, "SERVICES": [service]}):
            yield smtp


@contextmanager
def web_server(port: int) -> Iterator[str]:
    try:
        server = ThreadedWSGIServer(("127.0.0.1", port), WSGIRequestHandler)
    except (OSError, OverflowError) as error:
        raise CommandError(f"Port {port} cannot be used ({error}). Try --port.") from error
    with server:
        server.set_app(StaticFilesHandler(get_wsgi_application()))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
