"""A connection that is cut mid-write leaves its process unsure of what the database holds."""

import pytest
from django.db import connection

from django_idemmail.exceptions import DeliveryUnknown
from django_idemmail.models import ApiKey, Email, Template, Workspace
from tests.support.mail import deliver, message, send

CLAIM = "INTO django_idemmail_email"
KEYS = pytest.mark.parametrize("key", ["order-1", None, False], ids=["named", "guessed", "none"])
UNNAMED = pytest.mark.parametrize("key", [None, False], ids=["guessed", "none"])


def statuses():
    return list(Email.objects.values_list("status", flat=True))


@KEYS
@pytest.mark.parametrize("delivery", ["inline", "worker"])
@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("connected", [False, True])
def test_a_cut_claim_is_sent_once(smtp, configure, cut, key, delivery, committed, connected):
    configure(DELIVERY=delivery)
    if not connected:
        connection.close()
    cut(CLAIM, committed=committed)
    result = send(key=key)
    deliver()
    assert len(smtp.received) == 1
    assert (result.id, "sent") == Email.objects.values_list("id", "status").get()


@pytest.mark.parametrize("key", ["order-1", None], ids=["named", "guessed"])
def test_a_claim_whose_answer_was_lost_is_no_replay_of_itself(smtp, configure, cut, key):
    configure(TIMEOUT=0.5)
    cut(CLAIM, committed=True)
    result = send(key=key, attachments=[("a.txt", "Looked up before it is claimed.", "text/plain")])
    assert (result.status, result.replayed, len(smtp.received)) == ("sent", False, 1)


@UNNAMED
def test_mail_that_may_be_in_the_queue_is_not_also_sent_at_once(smtp, configure, cut, key):
    configure(DELIVERY="worker")
    proxy = cut(CLAIM, committed=True, stays_down=True)
    with pytest.raises(DeliveryUnknown, match="queued"):
        message(key=key).send()
    proxy.refusals = 0
    deliver()
    assert len(smtp.received) == 1


@UNNAMED
def test_mail_for_the_queue_goes_at_once_if_the_database_was_gone_before(smtp, configure, cut, key):
    configure(DELIVERY="worker")
    proxy = cut("", stays_down=True)
    assert send(key=key).status == "sent"
    proxy.refusals = 0
    assert (len(smtp.received), statuses()) == (1, [])


@pytest.mark.urls("django_idemmail.urls")
@pytest.mark.parametrize("count", [1, 2])
def test_a_request_is_not_turned_away_by_its_own_lock(smtp, cut, client, count):
    workspace = Workspace.objects.create(name="shop")
    secret = ApiKey(workspace=workspace, name="shop").issue()
    parts = {
        "from_email": "shop@example.com",
        "to": "ann@example.com",
        "subject": "Hi",
        "text": ".",
    }
    Template.objects.create(workspace=workspace, name="hi", alias="hi", **parts)
    cut("INTO django_idemmail_idempotencykey", committed=True)
    response = client.post(
        "/v1/send-batch",
        {"messages": [{"template_id": "hi", "idempotency_key": f"k{n}"} for n in range(count)]},
        content_type="application/json",
        headers={"Authorization": f"Bearer {secret}", "Host": "localhost"},
    )
    assert response.status_code == 200
    assert Email.objects.count() == count
