"""Limits refuse before they cost: in a real server, with 1 GB of memory for all its requests."""

import json

import pytest
import requests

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

    def status(path, body):
        data = body if isinstance(body, bytes) else json.dumps(body, ensure_ascii=False).encode()
        headers = live.headers | {"Idempotency-Key": "k" * 32, "Content-Type": "application/json"}
        return requests.post(url + path, data, headers=headers).status_code

    return status


def test_54_megabytes_of_empty_lists_are_refused(post):
    body = b'{"a":[' + b"[]," * 18 * MB + b"[]]}"
    assert [post(path, body) for path in ("/v2/emails", "/v1/send-batch")] == [413, 413]
