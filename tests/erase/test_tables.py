import json
from io import StringIO

import pytest
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.auth.models import Group, User
from django.core.management import CommandError, call_command
from django.db import connection
from django.http import HttpResponse
from django.urls import reverse
from rest_framework.decorators import api_view

from django_idemmail import FOREVER, lookup
from django_idemmail.api import idempotent
from django_idemmail.exceptions import IdempotencyConflict
from django_idemmail.message.mentions import ERASED
from django_idemmail.models import Audience, Contact, Email, IdempotencyKey, Outage
from tests.api.support import Api
from tests.erase.support import ANN, BOB, CY, erase, every_cell, places
from tests.support.factories import WorkspaceFactory
from tests.support.mail import deliver, send

pytestmark = pytest.mark.django_db


def test_the_address_leaves_every_column_and_every_key_replays(smtp, configure, admin_client):
    configure(KEEP_CONTENT=3600)
    api = Api()
    api.add_template()
    large = f"Dear {ANN}. " + "x" * 300_000

    def send_all():
        statuses = [
            send("Your diagnosis", to=["Ann Lee <Ann@Example.com>"], key="alone"),
            send(f"For {ANN}", large, to=[ANN, BOB, CY], key="first"),
            send("Second", to=[BOB], bcc=[ANN.upper()], idempotency_metadata={"to": ANN}),
            send("From her", to=[BOB], from_email=f"Ann Lee <{ANN}>", reply_to=[ANN], key="from"),
            send("Guessed", "/leave?u=ann%40example.com", to=[CY]),
        ]
        answers = [
            api.send("v2", subject="Your diagnosis", meta={"user": ANN}),
            api.send_parcel("v1"),
        ]
        assert all(answer.status_code < 300 for answer in answers)
        deliver()
        return [one.replayed for one in statuses] + ["Idempotent-Replayed" in a for a in answers]

    smtp.fail("RCPT", f"550 5.1.1 <{ANN.upper()}> is unknown", matching="ANN@")
    smtp.fail("DOT", f"451 4.3.0 Not now for {ANN}", matching="From her")
    assert not any(send_all())
    Outage.objects.create(service="other", reason=f"No mail for {ANN}")
    contact = Contact.objects.create(workspace=api.workspace, email=ANN, last_name="Ann Lee")
    contact.audiences.add(Audience.objects.create(workspace=api.workspace, name="News"))
    Contact.objects.create(workspace=api.workspace, email=BOB, custom_fields={"friend": ANN})
    for rows in (Contact.objects.all(), Email.objects.all()):
        LogEntry.objects.log_actions(User.objects.get().pk, rows, CHANGE)
    assert places() >= {
        *("email.addresses", "email.recipient", "email.subject", "email.from_email", "email.meta"),
        *("email.refused", "email.key_label", "email.content", "furtherrecipient.address"),
        *("event.detail", "outage.reason", "idempotencykey.label", "idempotencykey.response"),
        *("partpiece.data", "contact.email", "contact.custom_fields"),
        "django_admin_log.object_repr",
    }
    keys, received = set(IdempotencyKey.objects.values_list("pk", "expires_at")), len(smtp.received)

    erase(" Ann <ANN@example.com> ")

    assert places() == places("Ann Lee", "diagnosis") == set()
    assert set(IdempotencyKey.objects.values_list("pk", "expires_at")) == keys
    assert Contact.objects.get().custom_fields == {"friend": ERASED}
    shared = Email.objects.get(key_label="first")
    assert (shared.recipient, shared.addresses) == (BOB, {"to": [BOB, CY]})
    assert [one.address for one in shared.further_recipients.all()] == [CY]
    assert all(send_all())
    assert len(smtp.received) == received
    assert places() == set()
    with pytest.raises(IdempotencyConflict):
        send(to=[BOB], key="alone")
    assert erase() == "Nothing is held about this address.\n"
    for email in Email.objects.all():
        page = reverse("admin:django_idemmail_email_change", args=[email.pk])
        assert admin_client.get(page).status_code == 200
    assert admin_client.get(reverse("admin:django_idemmail_email_changelist")).status_code == 200
    assert api.get("/v2/emails").status_code == 200


def test_other_peoples_rows_stay_as_they_are(smtp, configure, admin_user):
    configure(KEEP_CONTENT=3600)
    for other in ("joann@example.com", "mary-ann@example.com", "ann@example.com.au"):
        send(f"For {other}", other, to=[other], idempotency_metadata={"key": f"hello-{other}"})
    LogEntry.objects.log_actions(admin_user.pk, [Group.objects.create(name=ANN)], CHANGE)
    before = list(every_cell())
    erase()
    assert list(every_cell()) == before


@pytest.mark.parametrize("ttl", [None, FOREVER])
@pytest.mark.parametrize("key", [f"welcome:{ANN}", f"welcome-{ANN}"])
def test_what_the_caller_said_about_her_mail_goes(smtp, travel, admin_user, key, ttl):
    def welcome():
        return send(key=key, idempotency_ttl=ttl, about=admin_user, tags=["diagnosis", ANN])

    welcome()
    erase()
    assert places() == places("diagnosis", "auth.user") == set()
    if ttl:
        travel(90 * 86400)
        call_command("purge_idempotency_keys", verbosity=0)
        assert not Email.objects.exists()
    assert welcome().replayed
    assert lookup(key).status == "sent"
    assert len(smtp.received) == 1


def test_a_key_that_joins_words_to_the_address(smtp):
    send(to=[BOB], idempotency_metadata={"key": f"invite-{ANN}-2027"})
    erase()
    assert places() == set()


@pytest.mark.parametrize(("padding", "status"), [(b"", 200), (b" " * 600_000, 200), (b"\0", 409)])
def test_a_views_kept_response(rf, padding, status):
    runs = []

    @api_view(["POST"])
    @idempotent
    def view(request):
        runs.append(body := ANN.encode() + padding)
        return HttpResponse(body, headers={"Location": f"/{ANN}", "Content-Length": len(body)})

    view(rf.post("/", headers={"Idempotency-Key": "k" * 32}))
    erase()
    assert places() == set()
    replay = view(rf.post("/", headers={"Idempotency-Key": "k" * 32}))
    assert (replay.status_code, len(runs)) == (status, 1)
    assert "Content-Length" not in replay
    assert status == 409 or replay.content == ERASED.encode() + padding


def test_unique_names_stay_unique():
    for address in (ANN, BOB):
        WorkspaceFactory(name=address)
        erase(address)
    assert places(ANN, BOB) == set()


def test_a_dry_run_prints_what_is_held_and_changes_nothing(smtp):
    email_id = send().id
    send(to=[BOB])
    Contact.objects.create(workspace=WorkspaceFactory(), email=ANN, first_name="Ann")
    before = list(every_cell())
    report = json.loads(erase(ANN.upper(), "--dry-run"))
    assert list(every_cell()) == before
    assert report["address"] == ANN
    [email], [contact] = (report["held"][f"django_idemmail.{n}"] for n in ("Email", "Contact"))
    assert (email["id"], email["subject"]) == (str(email_id), "Receipt")
    assert email["found_in"] == ["addresses", "recipient"]
    assert contact["first_name"] == "Ann"


def test_it_asks_first(smtp, monkeypatch):
    send()
    for answer in ("no\n", "\n", ""):
        monkeypatch.setattr("sys.stdin", StringIO(answer))
        with pytest.raises(CommandError, match="Nothing was erased"):
            call_command("erase_recipient", ANN)
    assert places()
    monkeypatch.setattr("sys.stdin", StringIO("Yes\n"))
    call_command("erase_recipient", ANN)
    assert not places()


def test_a_domain_is_no_address():
    with pytest.raises(CommandError, match="not an email address"):
        erase("@example.com")


def test_other_peoples_content_is_not_read_a_query_at_a_time(smtp, configure):
    configure(DELIVERY="worker")

    def queries_after(count):
        for _ in range(count):
            send(f"Receipt {Email.objects.count()}", to=[BOB])
        queries = []
        with connection.execute_wrapper(lambda run, *args: queries.append(args) or run(*args)):
            assert "Nothing is held" in erase()
        return len(queries)

    assert queries_after(1) == queries_after(10)
