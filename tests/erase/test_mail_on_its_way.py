import threading
from base64 import b64encode
from email.message import EmailMessage as ParsedMessage
from email.message import MIMEPart
from email.mime.base import MIMEBase

import pytest
from django.core.mail import EmailMessage
from django.core.management import CommandError
from django.db import connection, transaction

from django_idemmail import clock
from django_idemmail.database import Database
from django_idemmail.delivery import decisions, storage
from django_idemmail.message.mentions import ERASED
from django_idemmail.message.rebuild import MODERN_EMAIL_API
from django_idemmail.models import Email
from tests.api.support import LATER, Api
from tests.erase.support import ANN, BOB, CY, erase, places
from tests.providers.server import Provider, drop
from tests.support.mail import deliver, message, send

pytestmark = pytest.mark.django_db
committed = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _queued(smtp, configure):
    configure(DELIVERY="worker")


def recipients(smtp):
    return [one.recipients for one in smtp.received]


def erase_in_a_thread():
    def run():
        erase()
        connection.close()

    (thread := threading.Thread(target=run)).start()
    return thread


def test_mail_for_her_alone_is_canceled_and_keeps_its_key(smtp):
    send(key="queued")
    Api().send(scheduled_at=LATER)
    smtp.fail("CONNECT", "421 down", times=99)
    deliver()
    send("Other", key="fresh")
    assert set(Email.objects.values_list("status", flat=True)) == {"held", "queued", "scheduled"}
    erase()
    smtp.recover()
    assert set(Email.objects.values_list("status", "content")) == {("canceled", None)}
    assert [send(key="queued").replayed, send("Other", key="fresh").replayed] == [True, True]
    deliver()
    assert (smtp.received, places()) == ([], set())


@committed
@pytest.mark.parametrize("to", [[ANN], [ANN, BOB]])
def test_mail_that_has_yet_to_claim_its_key(smtp, to):
    with transaction.atomic():
        send(to=to, key="order-1")
        erase()
    deliver()
    assert send(to=to, key="order-1").replayed
    assert (recipients(smtp), places()) == ([[BOB]] * (len(to) - 1), set())


def test_the_others_get_theirs_without_the_address(smtp):
    if MODERN_EMAIL_API:
        (part := MIMEPart()).set_content(f"é {ANN}", cte="base64")
    else:
        part = MIMEBase("text", "plain", charset="utf-8")
        part["Content-Transfer-Encoding"] = "base64"
        part.set_payload(b64encode(f"é {ANN}".encode()).decode())
    (forwarded := ParsedMessage()).set_content("Hello")
    forwarded["Subject"] = f"Für {ANN}"
    mail = message(
        body=f"Ask {ANN}.",
        to=[f'"Lee, Ann" <{ANN}>', BOB],
        bcc=[CY],
        from_email=ANN,
        reply_to=[ANN],
        headers={"Disposition-Notification-To": f"Ann Lee <{ANN}>", "X-User": ANN},
        alternatives=[('<a href="/?u=ann%40example.com">Hi</a>', "text/html")],
        attachments=[(f"list-{ANN}.csv", f"{ANN},1\n", "text/csv"), ("a.bin", b"\0\1", None)],
        merge_data={ANN: {"name": "Ann Lee"}, BOB: {"name": "Bob"}},
    )
    mail.attach(part)
    mail.attach("old.eml", forwarded, "message/rfc822")
    mail.attach("older.eml", message(to=[ANN, CY]), "message/rfc822")
    mail.send()
    erase()
    assert places() == places("Lee") == set()
    content = storage.load(Database(), Email.objects.get())
    assert content.extras == {"merge_data": {BOB: {"name": "Bob"}}}
    deliver()
    [got] = smtp.received
    assert (got.sender, got.recipients) == ("shop@example.com", [BOB, CY])
    assert (got.message["To"], got.message["Reply-To"]) == (BOB, None)
    leaves = [one.get_payload(decode=True) for one in got.message.walk() if not one.is_multipart()]
    assert f"é {ERASED}".encode() in map(bytes.strip, leaves)
    assert b"\0\1" in leaves
    assert ANN not in str([leaves, [one.items() for one in got.message.walk()]])


def test_scheduled_mail_keeps_its_time(smtp):
    Api().send(to=[ANN, BOB], scheduled_at=LATER)
    erase()
    deliver()
    email = Email.objects.get()
    assert (email.status, email.due_at, smtp.received) == ("scheduled", email.scheduled_at, [])


@pytest.mark.parametrize("role", ["cc", "bcc"])
def test_a_service_that_insists_on_a_to(configure, role):
    with Provider() as provider:
        configure(SERVICES=[provider.service()])
        send(**{role: [BOB]})
        erase()
        deliver()
    assert [request.json["to"] for request in provider.requests] == [[BOB]]


@pytest.mark.parametrize(
    ("deferred", "later"), [([ANN], []), ([ANN, CY], [[CY]]), ([BOB, CY], [[BOB, CY]])]
)
def test_mail_that_some_have_got(smtp, travel, deferred, later):
    send(to=[ANN, BOB, CY])
    for address in deferred:
        smtp.fail("RCPT", "450 4.2.1 Try later", matching=address, times=99)
    deliver()
    assert Email.objects.get().pending == deferred
    smtp.recover()
    erase()
    assert places() == set()
    travel(3600)
    deliver()
    assert recipients(smtp)[1:] == later
    assert Email.objects.values_list("status", "due_at").get() == ("sent", None)


@pytest.mark.parametrize(("to", "status"), [([ANN], "unknown"), ([ANN, BOB], "sent")])
def test_mail_in_doubt_is_retried_under_the_same_key_or_not_at_all(configure, travel, to, status):
    with Provider() as provider:
        configure(SERVICES=[provider.service()])
        provider.answer(*[drop] * 20)
        send(to=to)
        deliver()
        provider.script.clear()
        asked = len(provider.requests)
        erase()
        travel(120)
        deliver()
    assert [request.json["to"] for request in provider.requests[asked:]] == [[BOB]] * (len(to) - 1)
    assert (len(set(provider.keys)), Email.objects.get().status) == (1, status)
    assert places() == set()


class Signed(EmailMessage):
    def message(self, **kwargs):
        return super().message(**kwargs)


@pytest.mark.parametrize("kind", ["signed", "binary"])
def test_what_a_change_would_break_waits_until_it_has_left(smtp, configure, kind):
    configure(KEEP_CONTENT=3600)
    file = ("a.pdf", b"%PDF\0 " + ANN.encode(), "application/pdf")
    mail = (
        Signed("Hi", to=[ANN, BOB]) if kind == "signed" else message(cc=[BOB], attachments=[file])
    )
    mail.send()
    with pytest.raises(CommandError, match=f"{mail.idemmail_status.id} is on its way"):
        erase()
    assert places() == {"email.content"}
    deliver()
    assert recipients(smtp) == [[BOB]]
    if kind == "binary":
        assert next(smtp.received[0].message.iter_attachments()).get_content() == file[1]
    erase()
    assert places() == set()


def test_damaged_content_goes():
    send(to=[BOB])
    Email.objects.update(content=b"?" + ANN.encode())
    erase()
    assert places() == set()


@committed
@pytest.mark.parametrize("delivery", ["inline", "worker"])
@pytest.mark.parametrize("to", [[ANN], [ANN, BOB]])
def test_a_sender_that_has_the_old_content_in_memory_is_stopped(smtp, configure, delivery, to):
    configure(DELIVERY=delivery)
    smtp.fail("DATA", before=lambda: erase_in_a_thread().join())
    send(to=to)
    deliver()
    assert (recipients(smtp), places()) == ([[BOB]] * (len(to) - 1), set())


@committed
def test_it_waits_for_an_answer_that_is_under_way(smtp):
    threads = []

    def erase_meanwhile():
        threads.append(erase_in_a_thread())
        threads[0].join(0.3)

    send()
    smtp.fail("DOT", f"550 5.1.1 <{ANN}> is unknown", before=erase_meanwhile)
    deliver()
    threads[0].join()
    assert (Email.objects.get().status, places()) == ("failed", set())


def test_an_answer_that_takes_too_long_is_reported(configure):
    configure(TIMEOUT=0.2)
    send()
    Email.objects.update(status="sending", due_at=LATER)
    with pytest.raises(CommandError, match="is being sent"):
        erase()


def test_a_retry_whose_key_would_change_waits_for_a_person(smtp):
    send(to=[ANN, BOB, CY])
    Email.objects.update(pending=[ANN, BOB], sent_at=clock.now(), doubted_at=clock.now())
    erase()
    deliver()
    assert Email.objects.values_list("status", "pending").get() == ("unknown", [BOB])
    assert (smtp.received, places()) == ([], set())
    assert decisions.resend(Email.objects.get(), "staff")
    deliver()
    assert recipients(smtp) == [[BOB]]
