import time

import pytest

from django_idemmail.transports import retry
from tests.delivery.support import queue_many, statuses
from tests.providers.server import Provider, drop, reply
from tests.support.mail import deliver, mail_settings

RESEND = "anymail.backends.resend.EmailBackend"


@pytest.mark.django_db
def test_retries_that_fall_due_together_all_carry_their_keys(override, configure, monkeypatch):
    monkeypatch.setattr(retry.Retries, "_delay", lambda *args: 0.2)
    keys = []

    def answer(handler):
        keys.append(handler.received.key)
        if (number := len(keys)) == 3:
            time.sleep(0.3)  # Both retries fall due meanwhile.
        (drop if number in (1, 2, 4) else reply(200, {"id": f"id-{number}"}))(handler)

    with Provider() as server:
        server.otherwise = answer
        options = {"api_url": f"http://127.0.0.1:{server.server_port}/", "api_key": "secret"}
        override(**mail_settings())
        configure(DELIVERY="worker", SERVICES=[{"BACKEND": RESEND, "OPTIONS": options}])
        queue_many(3)
        deliver()
    assert all(keys)
    assert (len(keys), len(set(keys)), statuses()) == (6, 3, {"sent": 3})
