"""One behaviour, whichever of Anymail's backends, or django-ses, is the service."""

import pkgutil

import anymail.backends
import pytest
from anymail.signals import post_send, pre_send

from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown
from django_idemmail.models import Email, Outage
from tests.providers.server import drop, page
from tests.services.scripts import ANN, BOB, SCRIPTS
from tests.support.mail import deliver, message, send
from tests.support.redis import free_port

pytestmark = [
    pytest.mark.providers,
    pytest.mark.filterwarnings("ignore:.*has been renamed"),
]
BOTH = {"to": [ANN, BOB], "key": "order-1"}


def each(having="backend"):
    return pytest.mark.parametrize("name", [n for n, s in SCRIPTS.items() if getattr(s, having)])


every_anymail_backend = pytest.mark.parametrize("name", [n for n in SCRIPTS if "django" not in n])


def test_no_backend_of_anymails_is_left_out():
    shipped = {module.name for module in pkgutil.iter_modules(anymail.backends.__path__)}
    assert shipped - set(SCRIPTS) == {"base", "base_requests", "console", "test"}


@each()
def test_accepted(use, server, smtp, name):
    script = use(name)
    assert send(**BOTH).status == "sent"
    assert send(**BOTH).replayed
    email = Email.objects.get()
    assert (email.service, email.refused, len(server.requests)) == ("primary", None, 1)
    assert email.provider_id == script.provider_id if script.provider_id else email.provider_id


@each("bob_refused")
def test_partly_refused(use, server, smtp, name):
    server.answer(use(name).bob_refused)
    assert send(**BOTH).status == "sent"
    assert list(Email.objects.get().refused) == [BOB]
    assert (len(server.requests), smtp.received) == (1, [])


@each("both_refused")
def test_refused_recipients_are_not_taken_to_the_backup(use, server, smtp, name):
    server.answer(use(name).both_refused)
    with pytest.raises(DeliveryFailed):
        message(**BOTH).send()
    email = Email.objects.get()
    assert (email.status, sorted(email.refused)) == ("failed", [ANN, BOB])
    assert (len(server.requests), smtp.received) == (1, [])


@each()
def test_a_rejected_message_goes_by_the_backup(use, server, smtp, name):
    server.answer(use(name).rejected)
    assert send(**BOTH).status == "sent"
    assert (len(server.requests), len(smtp.received)) == (1, 1)
    assert not Outage.objects.exists()


@each()
def test_a_rejected_message_fails_and_frees_its_key(use, server, name):
    server.answer(use(name, backup=False).rejected)
    with pytest.raises(DeliveryFailed):
        message(**BOTH).send()
    assert not send(**BOTH).replayed


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        pytest.param(name, answer, id=f"{name}-{trouble}")
        for name, script in SCRIPTS.items()
        for trouble, answer in {"bad key": script.bad_key, **script.account}.items()
    ],
)
def test_a_refused_account_holds_the_queue(use, server, configure, travel, name, answer):
    script = use(name, backup=False)
    configure(DELIVERY="worker")
    server.otherwise = answer
    for number in range(4):
        send(str(number), to=[ANN, BOB])
    deliver()
    assert [email.status for email in Email.objects.all()] == ["held"] * 4
    assert len(server.requests) == 1

    server.otherwise = script.accepted
    travel(120)
    deliver()
    assert [email.status for email in Email.objects.all()] == ["sent"] * 4


@each()
def test_throttling_is_waited_out_and_uses_up_no_retry(use, server, configure, name):
    script = use(name, backup=False)
    configure(RETRY={"retries": 1, "base_delay": 0.001})
    server.answer(*[script.throttled] * 3)
    assert send(**BOTH).status == "sent"
    assert len(server.requests) == 4


@each()
@pytest.mark.parametrize("answer", [page(502), page(200), drop], ids=["5xx", "garbled", "lost"])
def test_doubt_is_settled_by_a_key_or_not_at_all(use, server, smtp, name, answer, request):
    script = use(name)
    server.answer(answer)
    if name == "sendgrid" and "garbled" in request.node.name:  # Its success has no body to read.
        assert send(**BOTH).status == "sent"
    elif script.takes_keys:
        assert send(**BOTH).status == "sent"
        first, second = server.requests
        assert (first.body, first.key) == (second.body, second.key)
    else:
        with pytest.raises(DeliveryUnknown):
            message(**BOTH).send()
        assert send(**BOTH).status == "unknown"
        assert len(server.requests) == 1
    assert not smtp.received


@each()
def test_with_no_connection_the_backup_takes_over(use, smtp, name):
    use(name, **SCRIPTS[name].options(f"http://127.0.0.1:{free_port()}"))
    assert send(**BOTH).status == "sent"
    assert len(smtp.received) == 1


@every_anymail_backend
def test_an_error_in_pre_send_is_certain(use, server, smtp, connect, name):
    def receiver(message, **kwargs):
        if message.subject == "Odd":
            raise TimeoutError

    use(name)
    connect(pre_send, receiver)
    with pytest.raises(TimeoutError) as raised:
        message("Odd", **BOTH).send()
    assert isinstance(raised.value, DeliveryFailed)
    assert (server.requests, smtp.received) == ([], [])
    assert not send(**BOTH).replayed


@every_anymail_backend
def test_a_bad_esp_extra_is_certain(use, server, name):
    use(name)
    with pytest.raises(DeliveryFailed):
        message(esp_extra={"sender_domain": "a/b", "odd": {1, 2}}, **BOTH).send()
    assert not server.requests
    assert not send(**BOTH).replayed


@every_anymail_backend
def test_an_error_in_post_send_changes_nothing(use, connect, name):
    use(name)
    connect(post_send, lambda **kwargs: 1 / 0)
    assert send(**BOTH).status == "sent"
