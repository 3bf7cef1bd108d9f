import pytest
from django.core import mail
from django.test import TestCase

from django_idemmail import send_options
from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown
from django_idemmail.testing import idempotent_outbox
from tests.support.mail import message, send


@pytest.mark.django_db
def test_it_replaces_the_real_services_for_its_block(smtp, configure):
    configure(DELIVERY="worker")
    with idempotent_outbox():
        assert [send(key="k").replayed, send(key="k").replayed] == [False, True]
    assert (len(mail.outbox), smtp.connections) == (1, 0)
    assert send(key="other").status == "queued"


@pytest.mark.django_db
def test_it_fails_on_request():
    with idempotent_outbox() as outbox:
        outbox.refuse_next()
        outbox.lose_next_reply()
        for error, arrived in [(DeliveryFailed, 0), (DeliveryUnknown, 1)]:
            with pytest.raises(error):
                message(key="k").send()
            assert len(mail.outbox) == arrived
        assert send(key="k").status == "unknown"


@pytest.mark.django_db
def test_it_stands_in_for_each_service_that_a_message_may_name(configure):
    console = "django.core.mail.backends.console.EmailBackend"
    configure(SERVICES=[{"BACKEND": console, "NAME": name} for name in ("receipts", "news")])
    with idempotent_outbox() as outbox, send_options(send_through=["news", "receipts"]):
        outbox.refuse_next()
        with pytest.raises(DeliveryFailed, match="Refused by the test"):
            message(key="k").send()
        assert send(key="k").status == "sent"
    assert len(mail.outbox) == 1


@idempotent_outbox(CONTENT_WINDOW=0)
class DecoratedTests(TestCase):
    def test_it_decorates_a_class_and_takes_settings(self):
        for key in ("k", "k", None, None):
            send(key=key)
        assert len(mail.outbox) == 3
