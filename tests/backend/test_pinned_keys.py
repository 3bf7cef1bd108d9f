"""Keys and queued mail outlive a release. If one of these fails, an upgrade would duplicate or
strand users' mail."""

from datetime import UTC, datetime
from decimal import Decimal
from email import message_from_bytes

import pytest

from django_idemmail.keys.derive import Key, Naming, derive_keys
from django_idemmail.keys.fingerprint import fingerprint
from django_idemmail.message.capture import capture
from django_idemmail.message.content import Content
from django_idemmail.message.render import render
from tests.support.mail import message

FORMAT_1 = (
    b'1["\\u00da\\u010dtenka", "shop@example.com", ["ann@example.com"], [], ["z@example.com"], [], '
    b'["ann@example.com", "z@example.com"], "Sat, 02 Jan 2027 08:00:00 +0000", "<1@example.com>", '
    b'{"dict": [["X-Order", "1"]]}, "Thanks", [["<p>Thanks</p>", "text/html"]], '
    b'[["file", "a.bin", {"bytes": 3}, "application/octet-stream"]], '
    b'{"dict": [["encoding", "utf-8"]]}, {"dict": [["send_at", '
    b'{"datetime": "2027-01-03 00:00:00+00:00"}], ["metadata", {"dict": [["sum", '
    b'{"decimal": "1.50"}]]}]]}, null]\n\x00\n\xff'
)
FORMAT_2 = (
    b'2{"@": "message", "subject": "\\u00da\\u010dtenka", "from_email": "shop@example.com", '
    b'"to": ["ann@example.com"], "cc": [], "bcc": ["z@example.com"], "reply_to": [], '
    b'"recipients": ["ann@example.com", "z@example.com"], '
    b'"date": "Sat, 02 Jan 2027 08:00:00 +0000", "message_id": "<1@example.com>", '
    b'"headers": {"dict": [["X-Order", "1"]]}, "body": "Thanks", '
    b'"alternatives": [{"@": "body", "content": "<p>Thanks</p>", "mimetype": "text/html"}], '
    b'"attachments": [{"@": "attachment", "filename": "a.bin", "content": {"bytes": 3}, '
    b'"mimetype": "application/octet-stream"}], "form": {"dict": [["encoding", "utf-8"]]}, '
    b'"extras": {"dict": [["send_at", {"datetime": "2027-01-03 00:00:00+00:00"}], '
    b'["metadata", {"dict": [["sum", {"decimal": "1.50"}]]}]]}, "through": [], '
    b'"mime": null}\n\x00\n\xff'
)


def digest(naming):
    content = capture(
        message(
            "Účtenka",
            to=["Ann <ann@Example.com>", "jo@příklad.example.com"],
            attachments=[("a.bin", b"\0\xff", "application/octet-stream")],
            metadata={"user": 1},
        )
    )
    (key,) = derive_keys(naming, content, fingerprint(content), "account", None)
    return key.digest.hex


def test_derived_keys_never_change():
    assert Key.explicit("order-1", None).digest.hex == "78aee98e2d7a5386894930dad556fc73"
    assert Key.explicit("order-1", 7).digest.hex == "3a627dbec41e57c49c174f03242c0110"
    assert digest(Naming(metadata={"order": "1042"})) == "543705bb2177555392274a06e265c26b"
    assert digest(Naming()) == "95f54c020f1359358383850d31a3bd94"


@pytest.mark.parametrize("stored", [FORMAT_1, FORMAT_2])
def test_stored_content_stays_readable(stored):
    content = Content.loads(stored)
    assert content.dumps() == FORMAT_2
    assert content.mailboxes() == ["ann@example.com", "z@example.com"]
    assert content.extras == {
        "send_at": datetime(2027, 1, 3, tzinfo=UTC),
        "metadata": {"sum": Decimal("1.50")},
    }
    mime = message_from_bytes(render(content))
    assert mime["Message-ID"] == "<1@example.com>"
    assert list(mime.walk())[-1].get_payload(decode=True) == b"\0\n\xff"
