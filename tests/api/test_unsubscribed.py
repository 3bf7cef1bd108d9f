"""A contact who has unsubscribed gets no mail from its workspace through the API."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_idemmail import clock
from django_idemmail.models import Email, IdempotencyKey
from tests.api.support import LATER, Api, created, parcel, refusal
from tests.providers.server import API_KEY, EMAILIT, Provider
from tests.support import mail

BOTH = ["Ann <Ann@Example.com>", "bob@example.com"]


def unsubscribe(api, address="ann@example.com"):
    created(api.post("/v2/contacts", {"email": address, "unsubscribed": True}))


def recipients(smtp):
    return [one.recipients for one in smtp.received]


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_the_others_get_it_and_history_says_who_did_not(api, smtp, configure, delivery):
    configure(DELIVERY=delivery)
    unsubscribe(api)
    unsubscribe(api, "cy@bücher.example")
    api.limit(credits=5)
    created(api.send(to=BOTH, bcc="cy@bücher.example"))
    mail.deliver()
    assert (recipients(smtp), api.credits) == ([["bob@example.com"]], 4)
    assert smtp.received[0].message["To"] == "bob@example.com"
    email = Email.objects.get()
    assert (email.status, len(email.refused)) == ("sent", 2)
    assert "unsubscribed" in email.refused["Ann@Example.com"][1]


def test_an_http_service_is_not_told_of_them(api, configure):
    unsubscribe(api)
    with Provider() as provider:
        options = {"api_key": API_KEY, "base_url": provider.url}
        configure(SERVICES=[{"BACKEND": EMAILIT, "OPTIONS": options}])
        created(api.send(cc="bob@example.com"))
    (request,) = provider.requests
    assert (request.json["to"], b"ann@" in request.body) == (["bob@example.com"], False)


def test_with_nobody_left_it_is_refused_at_every_door(api, smtp):
    path = api.sent(to="bob@example.com")
    smtp.fail("RCPT", "550 No")
    failed = api.sent()
    unsubscribe(api)
    api.limit(credits=5)
    forward = api.post(f"{path}/forward", {"to": "ann@example.com"})
    for response in (api.send("k"), forward, api.post(f"{failed}/retry")):
        assert refusal(response) == (422, "Recipient blocked")
    assert refusal(api.send_parcel("k")) == (403, "recipient_blocked")
    assert (len(smtp.received), api.credits, IdempotencyKey.objects.count()) == (1, 5, 0)


def test_a_batch_asks_once(api, smtp):
    unsubscribe(api)
    bob = parcel(template_params={"email": "bob@example.com", "parcel": 1})
    with CaptureQueriesContext(connection) as queries:
        results = api.batch([parcel(), bob] * 5)
    assert ["error" in result for result in results] == [True, False] * 5
    assert recipients(smtp) == [["bob@example.com"]] * 5
    assert sum("unsubscribed" in query["sql"] for query in queries) == 1


def test_mail_that_has_waited_is_checked_again(api, smtp, travel):
    alone, _ = api.sent(scheduled_at=LATER), api.sent(to=BOTH, scheduled_at=LATER)
    smtp.fail("MAIL", "550 No")
    failed = api.sent(to=BOTH)
    unsubscribe(api)
    assert api.post(f"{failed}/retry").status_code == 200
    travel(1 - clock.since(Email.objects.exclude(scheduled_at=None).first().due_at))
    mail.deliver()
    assert recipients(smtp) == [["bob@example.com"]] * 2
    assert api.get(alone).json()["status"] == "failed"


def test_nothing_else_is_held_back(api, smtp, configure):
    created(api.send("k"))
    unsubscribe(api)
    assert api.send("k").status_code == 200
    created(Api().send())
    configure(WORKSPACE=api.workspace.name)
    mail.send(to=["ann@example.com"])
    api.post("/v2/contacts/ann@example.com", {"unsubscribed": False})
    created(api.send())
    assert recipients(smtp) == [["ann@example.com"]] * 4
