"""Both protocols, over loopback. The process that is struck serves the request."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.client import HTTPConnection
from io import StringIO
from wsgiref.simple_server import WSGIRequestHandler, make_server

from django.conf import settings
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application

from campaign import setups
from campaign.doors.base import Door, TryAgain
from django_idemmail.models import Template, Workspace


@cache
def _account():
    """Returns its API key."""
    printed = StringIO()
    call_command("create_api_key", workspace="campaign", stdout=printed, stderr=StringIO())
    Template.objects.create(
        workspace=Workspace.objects.get(),
        name="letter",
        alias="letter",
        from_email=settings.DEFAULT_FROM_EMAIL,
        to="{{to}}",
        subject="{{subject}}",
        text="Thank you.",
    )
    return printed.getvalue().strip()


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *args):
        pass


class _Protocol(Door):
    path = ""

    def __init__(self):
        self.secret = _account()
        self.application = get_wsgi_application()

    def perform(self, calls, journal):
        self.server = make_server("127.0.0.1", 0, self.application, handler_class=QuietHandler)
        with self.server, ThreadPoolExecutor(1) as self.client:
            super().perform(calls, journal)

    def send(self, call, journal):
        answered = self.client.submit(self._post, call, journal)
        self.server.handle_request()
        answered.result()

    def _post(self, call, journal):
        client = HTTPConnection(*self.server.server_address)
        headers = {
            "Authorization": f"Bearer {self.secret}",
            "Content-Type": "application/json",
            "Idempotency-Key": call.name,
        }
        client.request("POST", self.path, json.dumps(self.body(call)), headers)
        response = client.getresponse()
        answer = response.read()
        client.close()
        if response.status == 503 or (response.status == 409 and b"in progress" in answer):
            raise TryAgain
        if response.status >= 300:
            raise ValueError(f"{self.path} answered {response.status}: {answer[:300]}")
        self.check(json.loads(answer))
        journal.write("accepted", call=call.name)

    def check(self, answer):
        """Raise unless a successful response accepts the whole call."""


class Emailit(_Protocol):
    name = setups.EMAILIT_API
    path = "/v2/emails"

    def body(self, call):
        [letter] = call.letters
        sender = {"from": settings.DEFAULT_FROM_EMAIL}
        return {**sender, "to": letter.recipients, "subject": letter.name, "text": "Thank you."}


def _from_template(letter):
    [recipient] = letter.recipients
    return {"template_id": "letter", "template_params": {"to": recipient, "subject": letter.name}}


class Frontmail(_Protocol):
    name = setups.SEND_API
    path = "/v1/send"
    several_recipients = False

    def body(self, call):
        return _from_template(*call.letters)


class FrontmailBatch(Frontmail):
    name = setups.BATCH_API
    path = "/v1/send-batch"
    batches = True

    def body(self, call):
        keyed = [_from_template(one) | {"idempotency_key": one.name} for one in call.letters]
        return {"messages": keyed}

    def check(self, answer):
        codes = {result["error"]["code"] for result in answer["results"] if "error" in result}
        if codes == {"service_unavailable"}:
            raise TryAgain
        if codes:
            raise ValueError(f"{self.path} answered {codes}")
