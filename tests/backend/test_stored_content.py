"""Content is stored whole or in parts, and read back by one reader."""

import random
import re
from email.message import MIMEPart
from email.mime.multipart import MIMEMultipart

import pytest

from django_idemmail.keys.fingerprint import fingerprint
from django_idemmail.message import read
from django_idemmail.message.capture import capture, serialise
from django_idemmail.message.content import LARGEST_DOCUMENT, SMALLEST_PART, Content
from django_idemmail.message.render import render
from tests.backend.corpus import CORPUS, FORWARDED, PNG, Signed, attached, inline_image
from tests.support.mail import message

FILE = random.Random(0).randbytes(SMALLEST_PART)


def with_files(*files, **fields):
    attachments = [(f"{n}.pdf", data, "application/pdf") for n, data in enumerate(files)]
    return message(attachments=attachments, **fields)


def rendered(content):
    return re.sub(rb"={15}\d+==", b"", render(content))


@pytest.mark.parametrize("name", CORPUS)
def test_both_stored_forms_give_the_message_back(name):
    content = capture(CORPUS[name]())
    expected = rendered(content)
    for loaded in (Content.loads(content.dumps()), Content.loads(*content.split())):
        assert rendered(loaded) == expected
        assert content.sealed or fingerprint(loaded) == fingerprint(content)


def test_ordinary_mail_has_no_parts():
    content = capture(with_files(FILE[:-1], body="x" * (SMALLEST_PART - 1)))
    assert content.split() == (content.dumps(), [])


def test_a_large_body_or_file_is_a_part_with_only_its_own_bytes():
    text = "😀" * (SMALLEST_PART // 4)
    outer = with_files(FILE, body=text, alternatives=[(f"<p>{text}", "text/html")])
    outer.attach("old.eml", with_files(FILE), "message/rfc822")
    document, parts = capture(outer).split()
    assert parts == [text.encode(), f"<p>{text}".encode(), FILE, FILE]
    assert len(document) < 2000
    assert Content.loads(memoryview(document), list(map(memoryview, parts))).body == text


def test_equal_files_give_equal_parts_whatever_their_headers():
    def parts(name):
        part, built = MIMEPart(), message()
        part.set_content(FILE, "image", "png", filename=name, cid=f"<{name}>")
        built.attachments.append(part)
        return capture(built).split()[1]

    assert len(parts("a.png")) == 1
    assert parts("a.png") == parts("b.png")


def test_many_small_files_make_the_rest_a_part():
    files = [FILE, *[FILE[n:] for n in range(1, 6)]]
    document, parts = capture(with_files(*files)).split()
    assert len(document) <= LARGEST_DOCUMENT
    assert (len(parts), parts[0]) == (2, FILE)
    assert [file.data for file in read.files(Content.loads(document, parts))] == files


def test_a_sealed_message_keeps_its_clear_text_out_of_the_parts():
    content = capture(Signed("Secret", "plain text\n" * 10_000, to=["ann@example.com"]))
    mime = render(content)
    assert content.split()[1] == [mime]


@pytest.mark.parametrize("parts", [[], [FILE[1:]]], ids=["missing", "short"])
def test_a_damaged_part_is_refused(parts):
    with pytest.raises(ValueError, match="missing or incomplete"):
        Content.loads(capture(with_files(FILE)).split()[0], parts)


@pytest.mark.parametrize("data", [b"", b"3{}\n", b"1[]\n", b"27\n", b'2{"@": "message"}\n'])
def test_what_is_no_message_is_refused(data):
    with pytest.raises(ValueError):  # noqa: PT011 (each has a cause of its own)
        Content.loads(data)


def test_a_missing_field_takes_its_default():
    stored = capture(message()).dumps()
    assert b'"alternatives": [], ' in stored
    assert Content.loads(stored.replace(b'"alternatives": [], ', b"")).alternatives == []


@pytest.mark.parametrize("mimetype", ["text/html; charset=utf-8", "TEXT/HTML", "text/html ;a=b"])
def test_html_is_found_however_its_type_is_written(mimetype):
    content = capture(message(alternatives=[("<p>ž".encode(), mimetype)]))
    assert read.body(content, "text/html") == "<p>ž"


def test_a_body_in_bytes_is_read_in_the_messages_encoding():
    content = capture(message(body="café".encode("latin-1"), encoding="iso-8859-1"))
    assert read.body(content, "text/plain") == "café"


def test_an_inline_image_is_read():
    (file,) = read.files(capture(inline_image()))
    assert (file.mimetype, file.data, file.content_id) == ("image/png", PNG, "logo@example.com")


def test_an_attached_message_is_read():
    (file,) = read.files(capture(attached(message("Inner"))))
    assert (file.filename, file.mimetype) == ("old.eml", "message/rfc822")
    assert b"Subject: Inner" in file.data


def test_a_message_that_was_attached_in_base64_is_read():
    part, content = MIMEPart(), capture(message())
    part.set_content(FORWARDED, "message", "rfc822")
    content.attachments = [serialise(part)]
    assert read.files(content)[0].data == FORWARDED


def test_a_multipart_is_read_as_its_source():
    part, content = MIMEMultipart("related", "b", [MIMEPart()]), capture(message())
    content.attachments = [serialise(part)]
    (file,) = read.files(content)
    assert (file.has_parts, file.data) == (True, part.as_bytes())
