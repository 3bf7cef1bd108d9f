import asyncio
import threading
from uuid import uuid4

import pytest
from asgiref.sync import async_to_sync
from django.core import mail
from django.db import transaction
from django.http import HttpResponse
from django.urls import path

import django_idemmail
from django_idemmail import asend, cancel, lookup, release_key, resend, send_options
from django_idemmail.exceptions import DeliveryUnknown, InvalidIdempotencyKey
from django_idemmail.models import Email
from tests.delivery.support import ALWAYS
from tests.support.mail import deliver, message, send

seen_in_view = []


def view(request):
    seen_in_view.extend([send(key="k").status, send("Other").status])
    return HttpResponse()


async def async_view(request):
    return view(request)


urlpatterns = [path("sync", view), path("async", async_view)]


def test_the_public_names():
    names = {"FOREVER", "asend", "cancel", "idempotency_scope", "lookup", "release_key", "resend"}
    assert names | {"send_options"} <= set(django_idemmail.__all__)
    assert all(hasattr(django_idemmail, name) for name in django_idemmail.__all__)


@pytest.mark.parametrize("workspace", [None, "shop"])
def test_lookup_and_release(configure, workspace):
    configure(DELIVERY="worker", WORKSPACE=workspace)
    assert (lookup(1042), release_key(1042)) == (None, False)
    status = send(key="1042")
    assert (lookup(1042), release_key(1042)) == (status, False)
    deliver()
    assert (lookup("1042").status, release_key("1042"), lookup("1042")) == ("sent", True, None)
    with pytest.raises(InvalidIdempotencyKey):
        lookup("")


def test_an_unknown_email_is_resent_by_its_id_in_any_form(smtp):
    smtp.lose_reply()
    with pytest.raises(DeliveryUnknown):
        message(key="k").send()
    assert resend(f"em_{lookup('k').id.hex}")
    assert (lookup("k").status, len(smtp.received)) == ("sent", 2)
    assert (resend(uuid4()), cancel(str(uuid4()))) == (False, False)
    with pytest.raises(ValueError, match="not the id of an email"):
        cancel("k")


def test_options_nest_and_leave_a_message_its_own():
    own = message("Own", send_priority="high")
    with send_options(send_priority="low", tags=["outer"]) as outer:
        mail.send_mail("Plain", "Text", None, ["ann@example.com"])
        with send_options(tags=["inner"]) as inner:
            own.send()
    send("After")
    rows = Email.objects.values_list("subject", "priority", "tags__name")
    assert set(rows) == {
        ("Plain", "low", "outer"),
        ("Own", "high", "inner"),
        ("After", "normal", None),
    }
    assert (len(outer), inner, hasattr(own, "tags")) == (2, [own.idemmail_status], False)


def test_results_are_brought_up_to_date_by_the_commit():
    with transaction.atomic(), send_options(idempotency_key="k") as results:
        mail.send_mail("Plain", "Text", None, ["ann@example.com"])
        assert [result.status for result in results] == ["queued"]
    assert [(result.key, result.status) for result in results] == [("k", "sent")]


def test_options_decorate_and_refuse_a_misspelling():
    async_to_sync(send_options(send_priority="low")(asend))(message())
    assert Email.objects.get().priority == "low"
    with pytest.raises(TypeError, match="Did you mean 'send_priority'"):
        send_options(send_priorty="low")


def test_asend_leaves_the_event_loop_free(smtp):
    reached, answer = threading.Event(), threading.Event()
    smtp.fail("DOT", before=lambda: (reached.set(), answer.wait(30)))

    async def main():
        sending = asyncio.create_task(asend(message(key="k")))
        while not reached.is_set():
            await asyncio.sleep(0.01)
        assert not sending.done()
        answer.set()
        return await sending

    assert (async_to_sync(main)(), lookup("k").status) == (1, "sent")


@pytest.mark.urls(__name__)
@pytest.mark.parametrize("url", ["/sync", "/async"])
@pytest.mark.parametrize("asgi", [False, True])
def test_background_mail_goes_after_the_response(smtp, configure, client, async_client, url, asgi):
    configure(DELIVERY="background")
    seen_in_view.clear()
    response = async_to_sync(async_client.get)(url) if asgi else client.get(url)
    assert (response.status_code, sorted(smtp.subjects)) == (200, ["Other", "Receipt"])
    assert seen_in_view == ["queued", "queued"]


def test_in_the_background_an_outage_loses_nothing(smtp, configure, travel):
    configure(DELIVERY="background")
    assert send("At once").status == "sent"
    smtp.fail("MAIL", "421 closed", times=ALWAYS)
    assert send().status == "held"
    smtp.recover()
    travel(61)
    deliver()
    assert smtp.subjects == ["At once", "Receipt"]
