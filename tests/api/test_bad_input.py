"""Each refusal names its cause, in its protocol's shape, and stores and charges nothing."""

import base64
import json

import pytest
from django.test import Client
from django.views.debug import ExceptionReporter

from django_idemmail.models import Email, IdempotencyKey
from tests.api.support import LATER, RECEIPT, created, parcel, refusal

INJECTED = "a\r\nBcc: eve@example.com"
FILE = {"filename": "a.pdf", "content": "aGk="}


@pytest.fixture
def untouched(api):
    api.limit(credits=100)
    yield
    assert (api.credits, Email.objects.count(), IdempotencyKey.objects.count()) == (100, 0, 0)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"from": None}, "from: This field is required"),
        ({"to": []}, "to: This field is required"),
        ({"subject": ""}, "subject: This field is required"),
        ({"text": None}, "html or text: This field is required"),
        ({"to": "ann"}, "'ann' is not a valid address"),
        ({"to": "ann@example"}, "not a valid address"),
        ({"to": "žofie@example.com"}, "ASCII before the @"),
        ({"to": "ann@example.com; bob@example.com"}, "commas between"),
        ({"to": "ann@example.com bob@example.com"}, "commas between"),
        ({"to": "Lee, Ann <ann@example.com>"}, '"Lee, Ann"'),
        ({"to": "(" * 9000}, "not a valid address"),
        ({"to": [{"email": "ann@example.com"}]}, "to: Use an address"),
        ({"from": "a@example.com, b@example.com"}, "one address, not 2"),
        ({"cc": [f"c{n}@example.com" for n in range(51)]}, "cc: A field may have 50"),
        ({"bcc": ",".join(f"c{n}@example.com" for n in range(51))}, "bcc: A field may have 50"),
        ({"subject": INJECTED}, "subject: A header cannot hold a line break"),
        ({"subject": "Hi\n"}, "line break"),
        ({"subject": "Hi\u2028there"}, "line break"),
        ({"subject": "=?utf-8?q?a=0D=0ABcc:_eve@example.com?="}, "line break"),
        ({"subject": "=?utf-8?q?{{a}}?=", "variables": {"a": "=0A"}}, "line break"),
        ({"to": "=?utf-8?q?=0A?= <ann@example.com>"}, "line break"),
        ({"subject": "{{a}}", "variables": {"a": INJECTED}}, "line break"),
        ({"to": "ann@example.com\n"}, "to: A header cannot"),
        ({"reply_to": f'"{INJECTED}" <a@example.com>'}, "reply_to: A header cannot"),
        ({"headers": {"X-A": INJECTED}}, "headers.X-A: A header cannot"),
        ({"headers": {INJECTED: "b"}}, "not the name of a header"),
        ({"headers": {"bCC": "eve@example.com"}}, "bCC cannot be set"),
        ({"attachments": [FILE | {"filename": INJECTED}]}, "attachments.0.filename"),
        ({"attachments": [FILE | {"content_id": INJECTED}]}, "attachments.0.content_id"),
        ({"attachments": [FILE | {"content_type": "pdf"}]}, "attachments.0.content_type"),
        ({"attachments": [FILE | {"content": "not base64!"}]}, "not base64"),
        ({"attachments": [{"filename": "a", "url": "https://example.com/a"}]}, "never downloaded"),
        ({"attachments": [FILE] * 101}, "100"),
        ({"meta": {"a": {"b": 1}}}, "meta.a"),
        ({"text": "{{name}}", "variables": {"other": 1}}, "text: The variable 'name' is missing"),
        ({"tags": ["a"]}, "tags: There is no such field."),
        ({"attachments": [FILE | {"disposition": "inline"}]}, "attachments.0.disposition: There"),
        ({"tracking": True}, "tracking: Opens and clicks are not tracked"),
        ({"tracking": {"loads": False, "clicks": True}}, "tracking: Opens and clicks"),
        ({"headers": {"Idempotency-Key": "k"}}, "Idempotency-Key cannot be set"),
        ({"scheduledAt": "2099-01-01T00:00Z"}, "Did you mean 'scheduled_at'"),
        *(
            ({"scheduled_at": time}, "ISO 8601")
            for time in ("tomorrow", "", 4102444800, "2099-01-01T09:00", "9999-12-31T23:59-12:00")
        ),
    ],
)
def test_a_bad_field_is_named(api, untouched, fields, cause):
    response = api.send("k", **fields)
    assert refusal(response) == (400, "Validation failed")
    assert cause in " ".join(response.json()["validation_errors"])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"to": }', "line 1 column 8"),
        (b'{"to": "\xe9"}', "UTF-8"),
        (b"[{}]", "JSON object"),
        (b'{"to": "a", "to": "b"}', "'to' twice"),
        (b'{"text": "\\u0000"}', "text: Text cannot hold NUL"),
        (b'{"meta": {"\\ud83d": 1}}', "meta: Text cannot hold"),
        (b'{"n": NaN}', "finite"),
        (b'{"n": 1e999}', "finite"),
        (b'{"n": %s}' % (b"9" * 5000), "digits"),
        (b'{"n": %s%s}' % (b"[" * 32, b"]" * 32), "32 levels"),
        (b"[" * 100_000, "32 levels"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_json_is_named_in_both_protocols(api, untouched, body, cause):
    for path, name in (("/v2/emails", "Bad Request"), ("/v1/send", "bad_request")):
        response = api.post(path, body, "k")
        assert refusal(response) == (400, name)
        assert cause in response.content.decode()


def test_size_limits(api, untouched):
    assert refusal(api.send("k", text="x" * (40 * 2**20 + 1))) == (413, "Message too large")
    assert api.send(text="{{a}}" * 5000, variables={"a": "x" * 10**6}).status_code == 413
    assert api.send(variables={"a": [0] * 200_001}).status_code == 413
    unread = Client().post(
        "/v1/send", "{}", "application/json", CONTENT_LENGTH=str(2**30), headers=api.headers
    )
    assert refusal(unread) == (413, "payload_too_large")


def test_no_route_ignores_a_field_or_a_parameter(api):
    path = api.sent(scheduled_at=LATER)
    for response in [
        api.post("/v2/emails?colour=red", RECEIPT),
        api.post(f"{path}/cancel", {"colour": "red"}),
        api.post(path, {"scheduled_at": LATER, "colour": "red"}),
        api.get(f"{path}?colour=red"),
        api.get("/v1/templates?colour=red"),
        api.send_parcel(colour="red"),
        api.post("/v1/send-batch", {"messages": [parcel()], "colour": "red"}),
    ]:
        assert response.status_code == 400
        assert "colour: There is no such field." in response.content.decode()
    assert Email.objects.get().status == "scheduled"
    assert api.post(f"{path}/cancel", b"[]").status_code == 200


def test_unknown_routes_and_methods_answer_in_the_protocols_shape(api):
    for path in ("/v2", "/v2/campaigns", "/v2/emails/a/b", "/v2/emails/a/b/c"):
        assert refusal(api.post(path)) == (404, "Not Found")
    assert refusal(api.get("/v1/send-form")) == (404, "not_found")
    assert refusal(api.get("/v2/emails/%00")) == (404, "Email not found")
    assert refusal(api.get("/v2/templates/%00")) == (404, "Template not found")
    for method in ("GET", "OPTIONS", "PUT", "BREW"):
        wrong = api.request(method, "/v1/send")
        assert (refusal(wrong), wrong["Allow"]) == ((405, "bad_request"), "POST")
    assert refusal(api.request("DELETE", "/v2/emails")) == (405, "Method Not Allowed")


def test_a_fault_of_ours_is_logged_and_answered_in_shape(api, untouched, monkeypatch, caplog):
    monkeypatch.setattr("django_idemmail.delivery.block_list.check", lambda _: 1 / 0)
    client = Client(raise_request_exception=False, headers=api.headers | {"Idempotency-Key": "k"})
    assert refusal(client.post("/v1/send", parcel(), "application/json")) == (500, "internal_error")
    assert "ZeroDivisionError" in caplog.text


def test_an_error_report_quotes_no_body_that_was_labelled_a_form(api, monkeypatch, caplog):
    monkeypatch.setattr("django_idemmail.api.views.authenticate", lambda *_: 1 / 0)
    client = Client(raise_request_exception=False, headers=api.headers)
    client.post("/v2/emails", json.dumps(RECEIPT), "application/x-www-form-urlencoded")
    (record,) = caplog.records
    report = ExceptionReporter(record.request, *record.exc_info, is_email=True).get_traceback_text()
    assert "ZeroDivisionError" in report
    assert RECEIPT["text"] not in report
    assert api.secret not in report


def test_json_as_clients_write_it_gives_the_same_email(api):
    nulls = dict.fromkeys(["cc", "html", "template", "attachments", "headers", "scheduled_at"])
    empties = {"cc": "", "bcc": [], "html": "", "headers": [], "meta": {}, "variables": []}
    clean = json.dumps(RECEIPT, indent=1)
    for body in (
        RECEIPT,
        RECEIPT | nulls,
        RECEIPT | empties,
        RECEIPT | {"to": [" ann@example.com, "], "from": "<shop@example.com>"},
        clean.replace("\n", "\r\n").encode("utf-8-sig"),
        clean.encode("utf-16"),
    ):
        created(api.post("/v2/emails/", body))
    as_curl = "application/x-www-form-urlencoded"
    created(Client().post("/v2/emails", clean, as_curl, headers=api.headers | {"Accept": "text/*"}))
    assert len(set(Email.objects.values_list("content_hash", flat=True))) == 1


def test_base64_as_libraries_write_it_gives_the_same_file(api):
    content = bytes(range(256))
    for text in (base64.encodebytes(content), base64.urlsafe_b64encode(content).rstrip(b"=")):
        path = api.sent(attachments=[FILE | {"content": text.decode(), "content_id": None}])
        assert base64.b64decode(api.get(path).json()["attachments"][0]["content"]) == content
