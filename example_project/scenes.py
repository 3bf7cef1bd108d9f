"""What goes wrong in the demo. Each scene returns how many times it asked for the email."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from io import StringIO

import requests
from django.core.management import call_command
from django.db import connections
from django.test import Client
from django.urls import reverse

from example_project.shop.models import Order
from example_project.smtp_server import SMTPServer

REPORT = """\
Content-Type: multipart/report; report-type=delivery-status; boundary=part

--part
Content-Type: message/delivery-status

Reporting-MTA: dns; mail.example.com

Final-Recipient: rfc822; {recipient}
Action: delivered
Status: 2.0.0

--part
Content-Type: text/rfc822-headers

Message-ID: {message_id}

--part--
"""


@dataclass
class Stage:
    order: Order
    smtp: SMTPServer
    site_url: str

    def confirm(self, *cards: str) -> int:
        """Post the order's form once for each card, all at the same time."""

        def post(card: str) -> None:
            url = reverse("confirm", args=[self.order.number])
            Client(headers={"host": "localhost"}).post(url, {"card": card})
            connections.close_all()

        with ThreadPoolExecutor(len(cards)) as browsers:
            return len(list(browsers.map(post, cards)))


def double_click(stage: Stage) -> int:
    """The customer double-clicks"""
    return stage.confirm("valid", "valid")


def rollback(stage: Stage) -> int:
    """The transaction rolls back"""
    return stage.confirm("declined")


def try_later(stage: Stage) -> int:
    """The server answers 451"""
    stage.smtp.fail("DOT", "451 4.3.0 Try again later")
    return stage.confirm("valid")


def lost_reply(stage: Stage) -> int:
    """The server's reply is lost; the job reruns"""
    stage.smtp.lose_reply()
    return stage.confirm("valid") + stage.confirm("valid")


def settled_by_report(stage: Stage) -> int:
    """The reply is lost; a delivery report comes"""
    stage.smtp.lose_reply()
    asked = stage.confirm("valid")
    report = REPORT.format(
        recipient=stage.order.customer, message_id=stage.smtp.received[-1].message["Message-ID"]
    )
    call_command("record_bounce", stdin=StringIO(report), verbosity=0)
    return asked


def retried_request(stage: Stage) -> int:
    """A service retries POST /v2/emails"""
    printed = StringIO()
    call_command("create_api_key", workspace="warehouse", stdout=printed)
    headers = {
        "Authorization": f"Bearer {printed.getvalue().strip()}",
        "Idempotency-Key": f"parcel-{stage.order.number}",
    }
    email = {
        "from": "warehouse@example.com",
        "to": stage.order.customer,
        "subject": f"{stage.order} has shipped",
        "text": "It is on its way.",
    }
    with requests.Session() as client:
        client.trust_env = False  # No proxy for loopback.
        client.headers.update(headers)
        url = f"{stage.site_url}/v2/emails"
        responses = [client.post(url, json=email, timeout=60) for _ in range(2)]
    for response in responses:
        response.raise_for_status()
    return len(responses)


SCENES = (double_click, rollback, try_later, lost_reply, settled_by_report, retried_request)
