"""Batches and reading under /v1."""

from urllib.parse import quote

import pytest

from django_idemmail.models import Email, IdempotencyKey
from tests.api.support import hold, parcel, refusal
from tests.support.mail import smtp_service


def keyed(*numbers):
    return [parcel(number, idempotency_key=f"parcel-{number}") for number in numbers]


def codes(results):
    return [
        result["error"]["code"] if "error" in result else result["status"] for result in results
    ]


def test_a_send_takes_what_the_sdks_give(api, smtp):
    template = api.add_template(alias="tpl_Old", from_email="", html="<b>{{parcel}}</b>")
    file = {"filename": "a.pdf", "content_type": "application/pdf", "content_base64": "aGk="}
    for name in ("tpl_Old", template.public_id, f"tpl_{template.pk.hex}"):
        more = {"attachments": [file], "service_id": "svc_smtp", "locale": "de-AT"}
        assert api.send_parcel(number="<7>", template_id=name, **more).status_code == 202
    message = smtp.received[2].message
    assert message["From"] == "shop@example.com"
    assert message.get_body(["html"]).get_content().strip() == "<b>&lt;7&gt;</b>"
    assert next(message.iter_attachments()).get_content() == b"hi"


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"email": "ann@example.com"}, "invalid_template_params"),
        (
            {"email": "ann@example.com", "parcel": "7\nBcc: e@example.com"},
            "invalid_template_params",
        ),
        ({"email": "ann@example.com, eve@example.com", "parcel": 7}, "invalid_recipient"),
        ({"email": None, "parcel": 7}, "invalid_recipient"),
    ],
)
def test_unfit_parameters_are_refused(api, params, code):
    assert refusal(api.send_parcel(template_params=params)) == (422, code)
    assert not Email.objects.exists()


@pytest.mark.parametrize(
    "parts", [{"subject": ""}, {"text": ""}, {"text": "{{#if gone}}Hi{{/if}}"}], ids=str
)
def test_a_blank_email_is_refused_and_costs_nothing(api, parts):
    api.add_template(alias="blank", **parts)
    api.limit(credits=1)
    assert refusal(api.send_parcel(template_id="blank")) == (422, "template_render_failed")
    assert codes(api.batch([parcel(template_id="blank")])) == ["template_render_failed"]
    assert (api.credits, Email.objects.count()) == (1, 0)


def test_service_id_chooses_one_of_the_services(api, smtp, configure):
    configure(SERVICES=[smtp_service(smtp, "main"), smtp_service(smtp, "backup")])
    assert refusal(api.send_parcel(service_id="svc_1")) == (404, "service_not_found")
    assert api.send_parcel(service_id="svc_backup").status_code == 202
    assert Email.objects.get().service == "backup"
    sent = api.send_parcel(service_id="svc_main").json()
    path = f"/v1/messages/{sent['message_id']}?token="
    assert api.get(path + sent["status_token"]).json()["service_id"] == "svc_main"
    assert (api.get(path + "st_1").status_code, len(smtp.received)) == (404, 2)


def test_a_full_batch_is_sent_once_in_few_statements(
    api, smtp, configure, django_assert_max_num_queries
):
    configure(DELIVERY="worker")
    with django_assert_max_num_queries(30):
        first = api.batch(keyed(*range(100)))
    second = api.batch(keyed(*range(100)))
    assert [result["index"] for result in first] == list(range(100))
    assert [result | {"replayed": True} for result in first] == second
    stored = {f"msg_{email.pk.hex}": email.subject for email in Email.objects.all()}
    assert [stored[result["message_id"]] for result in first] == [f"Parcel {n}" for n in range(100)]
    assert len(stored) == 100


def test_each_message_has_its_own_result(api, smtp):
    api.send_parcel("parcel-1", 1)
    api.send_parcel("parcel-2", 99)
    bad = [parcel(template_id="gone", idempotency_key="gone"), "text", parcel(idempotency_key=7)]
    assert codes(api.batch([*keyed(1, 2, 3), *bad, parcel(4)])) == [
        "queued",
        "idempotency_conflict",
        "queued",
        "template_not_found",
        "invalid_body",
        "invalid_idempotency_key",
        "queued",
    ]
    assert sorted(smtp.subjects) == ["Parcel 1", "Parcel 3", "Parcel 4", "Parcel 99"]
    assert not IdempotencyKey.objects.filter(label="gone").exists()


def test_a_key_twice_in_one_batch_sends_once(api, smtp):
    results = api.batch([*keyed(1, 1), parcel(2, idempotency_key="parcel-1")])
    assert codes(results) == ["queued", "queued", "idempotency_conflict"]
    assert results[0]["message_id"] == results[1]["message_id"]
    assert smtp.subjects == ["Parcel 1"]


def test_a_busy_key_has_the_whole_batch_retried(api, smtp, travel):
    hold(api, "parcel-2")
    messages = [*keyed(1, 2), parcel(3)]
    assert refusal(api.post("/v1/send-batch", {"messages": messages})) == (
        503,
        "service_unavailable",
    )
    assert (Email.objects.count(), IdempotencyKey.objects.count()) == (0, 1)
    travel(301)
    assert codes(api.batch(messages)) == ["queued"] * 3
    assert len(smtp.received) == 3


def test_a_batchs_header_protects_only_messages_without_a_key(api, smtp):
    for header in ("a", "a", "b"):
        api.batch([*keyed(1), parcel(2)], header)
    assert sorted(smtp.subjects) == ["Parcel 1", "Parcel 2", "Parcel 2"]


def test_a_key_is_the_same_in_a_header_and_in_a_body(api, smtp):
    api.send_parcel("č.1".encode().decode("latin-1"))
    assert api.batch([parcel(idempotency_key="č.1")])[0]["replayed"]
    assert api.send_parcel(idempotency_key="č.1")["Idempotent-Replayed"] == "true"
    assert refusal(api.send_parcel("a", idempotency_key="b")) == (400, "invalid_idempotency_key")


def test_a_batch_has_up_to_100_messages(api):
    assert api.batch([]) == []
    for body in ({"messages": keyed(*range(101))}, {}, {"messages": {}}):
        assert refusal(api.post("/v1/send-batch", body)) == (400, "invalid_body")


def test_a_message_shows_its_events(api, smtp):
    smtp.fail("RCPT", "451 Later")
    message = api.get(f"/v1/messages/{api.send_parcel().json()['message_id']}").json()
    assert (message["status"], message["to"]) == ("sent", ["ann@example.com"])
    assert [event["type"] for event in message["events"]] == ["accepted", "deferred", "sent"]
    assert refusal(api.get("/v1/messages/msg_7")) == (404, "message_not_found")


def test_history_pages_are_stable_and_can_be_filtered(api, smtp):
    api.batch(keyed(1, 2, 3))
    Email.objects.update(created_at=Email.objects.earliest("created_at").created_at)
    first = api.get("/v1/history?limit=2").json()
    smtp.fail("RCPT", "550 No")
    moment = api.send(to="bob@example.org").json()["created_at"]
    second = api.get(f"/v1/history?limit=2&cursor={first['next_cursor']}").json()
    subjects = [item["subject"] for item in first["items"] + second["items"]]
    assert (subjects, second["next_cursor"]) == (["Parcel 3", "Parcel 2", "Parcel 1"], None)

    def count(query):
        return len(api.get(f"/v1/history?{query}").json()["items"])

    assert count("status=failed") == count("q=BOB") == count(f"from={quote(moment)}") == 1
    assert count(f"from={moment.replace('Z', '+00:00')}") == 1
    assert count("template_id=parcel") == count(f"to={first['items'][0]['created_at']}") == 3
    assert count(f"service_id={first['items'][0]['service_id']}&status=sent") == 3
    for query in ("cursor=x", "from=ann@example.com", "limit=101"):
        assert api.get(f"/v1/history?{query}").status_code == 400


def test_templates_list_their_parameters(api):
    api.add_template(alias="hi", name="A", subject="", text='{{name|"you"}}')
    first, _ = api.get("/v1/templates").json()["items"]
    assert first["params"] == [
        {"name": "email", "type": "string", "required": True},
        {"name": "name", "type": "string", "required": False},
    ]
    assert api.get(f"/v1/templates/{first['template_id']}").json() == first
