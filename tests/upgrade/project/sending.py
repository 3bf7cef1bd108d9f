"""Steps that send. Those that name a key can be run again, and then report replays."""

import json
from contextlib import suppress
from datetime import timedelta
from io import StringIO

from celery import shared_task
from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import transaction
from django.test import Client, override_settings
from django.utils import timezone

from django_idemmail import idempotency_scope
from django_idemmail.exceptions import DeliveryFailed, DeliveryUnknown, IdempotencyConflict
from tests.upgrade.project.messages import TO, emailit_body, frontmail_body, rich, sealed

PARTLY = [*TO, "full@example.com"]


def configured(**values):
    return override_settings(IDEMMAIL=settings.IDEMMAIL | values)


def api(secret):
    return Client(headers={"Authorization": f"Bearer {secret}"})


def staff():
    client = Client()
    client.force_login(User.objects.get())
    return client


def post(client, path, body, key=None):
    headers = {"Idempotency-Key": key} if key else {}
    return client.post(path, json.dumps(body), "application/json", headers=headers)


def send(message, **attributes):
    vars(message).update(attributes)
    with suppress(DeliveryFailed, DeliveryUnknown):
        message.send()
    status = message.idemmail_status
    return {"id": str(status.id), "key": status.key, "replayed": status.replayed}


def send_named(subject):
    """The subject is the key, and says what is to become of the email."""
    build = sealed if subject.endswith("-sealed") else rich
    return send(build(subject, PARTLY if "partly" in subject else TO), idempotency_key=subject)


def send_both(state):
    return {subject: send_named(subject) for subject in (state, f"{state}-sealed")}


def set_up():
    """Returns the secrets of the API keys."""
    User.objects.create_superuser("staff")
    secrets = {}
    for name, workspace, scope in [
        ("full", "shop", "full"),
        ("sending", "shop", "sending"),
        ("deleted", "shop", "full"),
        ("stranger", "other", "full"),
    ]:
        out = StringIO()
        call_command("create_api_key", workspace=workspace, scope=scope, name=name, stdout=out)
        secrets[name] = out.getvalue().strip()
    client = api(secrets["full"])
    keys = {key["name"]: key["id"] for key in client.get("/v2/api-keys").json()["data"]}
    assert client.delete(f"/v2/api-keys/{keys['deleted']}").status_code < 300
    template = {"name": "Parcel", "alias": "parcel", "to": TO[0], "subject": "{{subject}}"}
    assert post(client, "/v2/templates", template | {"html": "<p>Left</p>"}).status_code == 201
    return secrets


def die_in_send():
    send_named("sending")


def die_in_worker():
    with configured(DELIVERY="worker"):
        send_named("sending-sealed")
    call_command("deliver_emails", verbosity=0)


@shared_task
def send_in_task():
    return send(rich("task"))


def use_every_kind_of_key():
    results = {}
    for workspace in ("shop", None):
        with configured(WORKSPACE=workspace):
            header = rich("header")
            header.extra_headers["Idempotency-Key"] = "order-2"
            with idempotency_scope(order=3, lines=[1, "ž"]):
                scoped = send(rich("scope"))
            # With no content key, only the task's can hold the repeat back.
            with configured(CONTENT_WINDOW=0):
                in_task = send_in_task.apply(task_id="task-1").get()
            with configured(KEY_FUNCTION=lambda message: 5):
                by_function = send(sealed("function"))
            found = {
                "explicit": send(rich("explicit"), idempotency_key="order-1"),
                "header": send(header),
                "scope": scoped,
                "metadata": send(sealed("metadata"), idempotency_metadata={"order": 4}),
                "function": by_function,
                "task": in_task,
                "content": send(rich("content")),
            }
        results |= {f"{kind} in {workspace}": result for kind, result in found.items()}
    return results


def reuse_a_key_for_another_email():
    try:
        send(sealed("Another subject"), idempotency_key="order-1")
    except IdempotencyConflict:
        return "conflict"
    return "accepted"


def make_requests(secrets):
    client, order = api(secrets["sending"]), {"name": "ž"}
    batch = [frontmail_body("v1-item", idempotency_key="item"), frontmail_body("v1-position")]
    user = staff()
    responses = {
        "v2": post(client, "/v2/emails", emailit_body("v2"), "v2"),
        "v1": post(client, "/v1/send", frontmail_body("v1"), "v1 key"),
        "v1 batch": post(client, "/v1/send-batch", {"messages": batch}, "batch"),
        "view": post(user, "/order", order, "order"),
        "view in atomic()": post(user, "/atomic-order", order, "atomic"),
        "view with a scope": post(Client(), "/tenant-order", order, "order"),
        "anonymous view": post(Client(), "/order", order, "a" * 32),
        "view with an upload": user.post(
            "/order", {"file": StringIO("data")}, headers={"Idempotency-Key": "upload"}
        ),
    }
    names = ("Content-Type", "Location", "Idempotent-Replayed", "Idempotent-Request-Differs")
    return {
        name: {"status": response.status_code, "body": response.content.decode()}
        | {header: response.get(header) for header in names}
        for name, response in responses.items()
    }


def leave_mail_in_every_state(secrets):
    """The mail server's faults, which go by the subject, do their share."""
    for state in ("sent", "failed", "unknown", "partly"):
        send_both(state)
    with transaction.atomic():
        send_both("deferred")
    with suppress(ZeroDivisionError), transaction.atomic():
        transaction.on_commit(lambda: 1 / 0)  # The hooks after it are skipped.
        send_both("unclaimed")
    client = api(secrets["full"])
    soon = (timezone.now() + timedelta(hours=1)).isoformat()
    with configured(DELIVERY="worker"):
        send_both("queued")
        for subject, when in [("queued-v2", None), ("scheduled", soon), ("canceled", soon)]:
            body = emailit_body(subject, scheduled_at=when)
            last = post(client, "/v2/emails", body, subject).json()
        assert post(client, "/v1/send", frontmail_body("queued-v1")).status_code == 202
    assert post(client, f"/v2/emails/{last['id']}/cancel", {}).status_code == 200


def send_during_an_outage():
    with transaction.atomic():
        send_both("held")


def send_again(subjects):
    return {subject: send_named(subject) for subject in subjects}
