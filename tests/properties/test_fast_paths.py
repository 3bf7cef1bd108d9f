"""Short cuts past Django's parsers must never disagree with them."""

import email.policy
import re
from email.utils import parseaddr

import django
from django.core.mail import message as django_message
from django.core.mail.backends import smtp
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from django_idemmail.message import addresses
from django_idemmail.message.capture import capture
from django_idemmail.message.content import Content
from django_idemmail.message.render import render, surely_renders
from tests.support.mail import message


def mostly(usual, odd):
    """Odd values are rare, so that a message with many fields is often ordinary."""
    return st.integers(0, 19).flatmap(lambda roll: odd if roll == 19 else usual)


def words(alphabet):
    short = st.text(alphabet, min_size=1, max_size=5)
    return mostly(short, st.builds(str.__mul__, short, st.sampled_from([16, 64, 80, 1000])))


def joined(separator, parts):
    return st.lists(parts, min_size=1, max_size=3).map(separator.join)


bare = st.builds("{}@{}".format, joined(".", words("aZ0_+-")), joined(".", words("aZ0-")))
plain = bare | st.builds("{} <{}>".format, joined(" ", words("aZ0_")), bare)
nearly_plain = st.builds(
    lambda address, at, extra: address[:at] + extra + address[at:],
    plain,
    st.integers(0, 30),
    st.sampled_from([*' .,@<>"\\()é\n\t:;', "=?utf-8?q?a?=", "xn--"]),
)
address = mostly(plain, nearly_plain)
pieces = st.sampled_from([*" .=?_:;\"'\\é€😀", "From ", "  ", "word " * 20, "x" * 1000, "é" * 90])
line = st.lists(mostly(pieces, st.characters() | st.just("\ud800")), max_size=5).map("".join)
text = st.lists(line | st.sampled_from([*"\r\n\0\x0c\x85", "\r\n"]), max_size=4).map("".join)
content = st.tuples(
    text, st.sampled_from(["text/plain", "text/html", "text/calendar"])
) | st.tuples(
    mostly(st.binary(max_size=8), text),
    mostly(
        st.sampled_from(["image/png", "application/pdf"]),
        st.sampled_from(["text/plain", "message/rfc822", "multipart/mixed", "image/a.+-_"]),
    ),
)
messages = st.fixed_dictionaries(
    {
        "subject": line,
        "body": text,
        "from_email": address,
        "to": st.lists(address, min_size=1, max_size=3),
    },
    optional={
        "cc": st.lists(address, max_size=2),
        "reply_to": st.lists(address, max_size=2),
        "headers": st.dictionaries(words("aA0").map("X-{}".format), line, max_size=2),
        "alternatives": st.lists(content, max_size=2),
        "attachments": st.lists(st.builds(lambda n, c: (n, *c), line, content), max_size=2),
    },
)


def envelope_address_by_django(text):
    if django.VERSION < (6, 0):
        return parseaddr(django_message.sanitize_address(text, "utf-8"))[1]
    return smtp.EmailBackend.prep_address(None, text)


def rendered_by_django(built):
    if django.VERSION < (6, 0):
        return built.message().as_bytes(linesep="\r\n")
    return built.message(policy=email.policy.SMTP).as_bytes()


def less_stamps(mime):
    mime = re.sub(rb"={15}\d{19}==", b"boundary", mime)
    return re.sub(rb"(?m)^(Date|Message-ID):.*\r\n(?: .*\r\n)*", b"", mime)


@settings(max_examples=400)
@given(plain | nearly_plain)
@example(f"ann@{'a' * 64}.example")
def test_a_plain_address_is_read_as_django_reads_it(text):
    assume(addresses.is_plain(text))
    assert addresses.mailbox(text) == envelope_address_by_django(text)


@settings(max_examples=300)
@given(messages)
@example({"headers": {"X-" + "a" * 76: ""}})
def test_what_surely_renders_does_so_as_django_would(fields):
    built = message(**fields)
    captured = capture(built)
    assume(surely_renders(captured))
    expected = less_stamps(rendered_by_django(built))
    assert less_stamps(render(captured)) == expected
    assert less_stamps(render(Content.loads(captured.dumps()))) == expected
