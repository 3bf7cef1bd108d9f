"""Limits refuse before they cost: in a real server, with 1 GB of memory for all its requests."""

import json

import pytest
import requests

from tests.api.support import RECEIPT, parcel

MB = 2**20
FILE = {"filename": "a.bin", "content": ""}


@pytest.fixture
def post(live, gunicorn):
    url = gunicorn(
        memory=1024 * MB,
        ROOT_URLCONF="tests.api.views",
        IDEMMAIL={"DELIVERY": "worker"},
        DATA_UPLOAD_MAX_MEMORY_SIZE=None,
    )

    def status(path, body, key="k"):
        data = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        headers = live.headers | {"Idempotency-Key": key * 32, "Content-Type": "application/json"}
        return requests.post(url + path, data, headers=headers).status_code

    return status


def test_54_megabytes_of_empty_lists_are_never_parsed(post):
    body = b'{"a":[' + b"[]," * 18 * MB + b"[]]}"
    assert [post(path, body) for path in ("/v2/emails", "/v1/send-batch")] == [413, 413]
    assert [post("/unread", one) for one in (body, body, body + b" ")] == [201, 201, 409]


@pytest.mark.host
def test_no_field_makes_a_request_outgrow_the_memory(live, post):
    # One emoji makes Python use four bytes for each character, and JSON escapes DEL with six.
    wide = "😀" + "\x7f" * 54 * MB
    for fields, status in [
        ({"text": wide}, 413),
        ({"subject": wide}, 400),
        ({"to": [wide]}, 400),
        ({wide: 1}, 400),
        ({"meta": {"a": wide}}, 400),
        ({"scheduled_at": [wide]}, 400),
        ({"attachments": [FILE | {"encoding": wide}]}, 400),
        ({"attachments": [FILE | {"content": wide}]}, 400),
        ({"attachments": [FILE | {"content": "A" * 55 * MB}]}, 413),
        ({"text": "{{a}} " * 6 * MB, "variables": {"a": 1}}, 413),
        ({"html": "{{a}}", "variables": {"a": "😀" + "'" * 39 * MB}}, 413),
        ({"html": "{{a}}" * 39, "text": "{{a}}" * 39, "variables": {"a": "😀" * MB}}, 413),
    ]:
        assert post("/v2/emails", RECEIPT | fields) == status, str(list(fields))[:20]
    assert post("/v2/contacts", {"email": "a@example.com", "custom_fields": {"a": wide}}) == 400
    assert post("/v2/contacts", {"email": "a@example.com", "unsubscribed": wide}) == 400
    assert post("/unread", {"a": wide}) == 201
    assert post("/v2/emails", b'{"a":' + b'"' * 54 * MB + b"," * MB) == 413
    assert post("/v2/emails", b'{"a":"' + b'\\",' * 18 * MB) == 400


@pytest.mark.host
def test_a_small_batch_cannot_fill_the_memory_through_its_template(live, post):
    live.add_template(alias="long", text="{{parcel}}" * 4500)
    for length in (9000, 9900):  # Just under 40 MB for each message, and over it.
        messages = [parcel("x" * length, template_id="long")] * 100
        assert post("/v1/send-batch", {"messages": messages}, key=str(length)[:2]) == 200
    assert live.workspace.email_set.count() == 1
