"""The shortcuts in rendering change no byte."""

import email.policy
import re

import django
from hypothesis import given, settings
from hypothesis import strategies as st

from django_idemmail.message.capture import capture
from django_idemmail.message.render import render
from tests.support.mail import message

BOUNDARY = re.compile(rb"={15}\d{19}==")
WORD = st.text("aZ0_-", min_size=1, max_size=25)
ADDRESS = st.builds("{}@{}.example".format, WORD, st.text("aZ0", min_size=1, max_size=25))
LINES = st.lists(st.sampled_from(["a", "ž", "x" * 80, "From ", ".", "\n", "\r", "\r\n"])).map(
    "".join
)


def by_django(built):
    if django.VERSION >= (6, 0):
        return built.message(policy=email.policy.SMTP).as_bytes()
    return built.message().as_bytes(linesep="\r\n")


@settings(max_examples=150)
@given(
    subject=st.lists(st.sampled_from(["word", "x" * 31, *' \t",:(=?ž', "=?utf-8?q?a?="])).map(
        "".join
    ),
    to=ADDRESS | st.builds("{} <{}>".format, WORD, ADDRESS),
    message_id=ADDRESS.map("<{}>".format),
    body=LINES,
    html=LINES,
)
def test_the_bytes_are_those_of_djangos_own_rendering(subject, to, message_id, body, html):
    headers = {"Date": "Sat, 02 Jan 2027 08:00:00 +0000", "Message-ID": message_id}
    built = message(subject, body, [to], headers=headers, alternatives=[(html, "text/html")])
    assert BOUNDARY.sub(b"", render(capture(built))) == BOUNDARY.sub(b"", by_django(built))


def test_a_boundary_seen_in_one_message_cannot_break_the_next():
    parts = {"alternatives": [("<p>", "text/html")], "attachments": [("a", "b", "text/plain")]}
    seen = set(BOUNDARY.findall(render(capture(message(**parts)))))
    forged = "".join(f"--{boundary.decode()}--\n" for boundary in seen)
    received = email.message_from_bytes(render(capture(message(body=forged, **parts))))
    texts = [part.get_payload().split() for part in received.walk() if not part.is_multipart()]
    assert len(seen) == 2
    assert texts == [forged.split(), ["<p>"], ["b"]]
