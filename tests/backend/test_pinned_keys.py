"""Keys and queued mail outlive a release. If one of these fails, an upgrade would duplicate or
strand users' mail."""

from datetime import UTC, datetime
from decimal import Decimal
from email import message_from_bytes

from django_idemmail.keys.derive import Key, Naming, derive_keys
from django_idemmail.keys.fingerprint import fingerprint
from django_idemmail.message.capture import capture
from django_idemmail.message.content import Content
from django_idemmail.message.render import render
from tests.support.mail import message

STORED = (
    b'1["\\u00da\\u010dtenka", "shop@example.com", ["ann@example.com"], [], ["z@example.com"], [], '
    b'["ann@example.com", "z@example.com"], "Sat, 02 Jan 2027 08:00:00 +0000", "<1@example.com>", '
    b'{"dict": [["X-Order", "1"]]}, "Thanks", [["<p>Thanks</p>", "text/html"]], '
    b'[["file", "a.bin", {"bytes": 3}, "application/octet-stream"]], '
    b'{"dict": [["encoding", "utf-8"]]}, {"dict": [["send_at", '
    b'{"datetime": "2027-01-03 00:00:00+00:00"}], ["metadata", {"dict": [["sum", '
    b'{"decimal": "1.50"}]]}]]}, null]\n\x00\n\xff'
)


def digest(naming):
    snapshot = capture(
        message(
            "Účtenka",
            to=["Ann <ann@Example.com>", "jo@příklad.example.com"],
            attachments=[("a.bin", b"\0\xff", "application/octet-stream")],
            metadata={"user": 1},
        )
    )
    (key,) = derive_keys(naming, snapshot, fingerprint(snapshot), "account", None)
    return key.digest.hex


def test_derived_keys_never_change():
    assert Key.explicit("order-1", None).digest.hex == "78aee98e2d7a5386894930dad556fc73"
    assert Key.explicit("order-1", 7).digest.hex == "3a627dbec41e57c49c174f03242c0110"
    assert digest(Naming(metadata={"order": "1042"})) == "543705bb2177555392274a06e265c26b"
    assert digest(Naming()) == "95f54c020f1359358383850d31a3bd94"


def test_stored_content_stays_readable():
    snapshot = Content.loads(STORED)
    assert snapshot.dumps() == STORED
    assert snapshot.mailboxes() == ["ann@example.com", "z@example.com"]
    assert snapshot.extras == {
        "send_at": datetime(2027, 1, 3, tzinfo=UTC),
        "metadata": {"sum": Decimal("1.50")},
    }
    mime = message_from_bytes(render(snapshot))
    assert mime["Message-ID"] == "<1@example.com>"
    assert list(mime.walk())[-1].get_payload(decode=True) == b"\0\n\xff"
