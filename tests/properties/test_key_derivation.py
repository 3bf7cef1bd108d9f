"""What must, and what must not, change a key."""

from email.message import MIMEPart
from email.mime.image import MIMEImage

import django
import pytest
from django.utils.functional import lazystr
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from django_idemmail import idempotency_scope
from django_idemmail.exceptions import InvalidIdempotencyKey
from django_idemmail.keys import explicit
from django_idemmail.keys.derive import Key, derive_keys, read_naming
from django_idemmail.keys.fingerprint import fingerprint
from django_idemmail.message.capture import capture
from tests.support.mail import message

# Small alphabets, so that near misses are common.
text = st.text('aA é,"\\\n\0', max_size=4)
address = st.builds(
    "{}@{}.example".format, st.text("abAB", min_size=1, max_size=2), st.sampled_from("xyz")
)
addresses = st.lists(address, max_size=3, unique=True).map(sorted)
FIELDS = {
    "subject": text,
    "from_email": address,
    "to": addresses.filter(bool),
    "cc": addresses,
    "bcc": addresses,
    "reply_to": addresses,
    "body": text,
    "headers": st.dictionaries(st.sampled_from(["X-A", "X-B"]), text),
    "alternatives": st.lists(st.tuples(text, st.sampled_from(["text/html", "text/x"])), max_size=2),
    "attachments": st.lists(
        st.tuples(text, st.binary(max_size=3), st.just("image/png")), max_size=2
    ),
    "template_id": st.none() | text,
    "merge_data": st.dictionaries(text, st.dictionaries(text, text, max_size=2), max_size=2),
}
ENVELOPE = ("subject", "from_email", "to", "cc", "bcc")
emails = st.fixed_dictionaries(FIELDS)
metadata = st.dictionaries(text, text | st.lists(text, max_size=2), min_size=1, max_size=3)
few = settings(max_examples=25)


def key_of(built, account="", workspace_id=None):
    snapshot = capture(built)
    naming = read_naming(built, snapshot)
    [key] = derive_keys(naming, snapshot, fingerprint(snapshot), account, workspace_id)
    return key.digest


def key(fields, **changes):
    return key_of(message(**fields | changes))


@given(emails, st.none() | metadata, st.randoms())
def test_the_form_of_an_email_does_not_change_its_key(fields, named, random):
    def shout_domain(one):
        local, domain = one.split("@")
        return f"{local}@{domain.upper()}"

    def shuffled(items):
        return random.sample(list(items), len(items))

    stamps = {"Date": "Mon, 1 Jan 2024 00:00:00 +0000", "Message-Id": f"<{random.random()}@x>"}
    assert key(fields, idempotency_metadata=named) == key(
        fields,
        idempotency_metadata=named and dict(shuffled(named.items())),
        subject=lazystr(fields["subject"]),
        body=lazystr(fields["body"]),
        from_email=shout_domain(fields["from_email"]),
        headers=dict(shuffled((fields["headers"] | stamps).items())),
        merge_data=dict(shuffled(fields["merge_data"].items())),
        **{role: list(map(shout_domain, shuffled(fields[role]))) for role in ("to", "cc", "bcc")},
    )


@pytest.mark.parametrize("name", FIELDS)
@few
@given(emails, st.data())
def test_a_guessed_key_holds_back_only_an_exact_repeat(name, fields, data):
    other = data.draw(FIELDS[name].filter(lambda value: value != fields[name]))
    assert key(fields) != key(fields, **{name: other})


@given(emails, text, text)
def test_text_that_moves_between_fields_changes_a_guessed_key(fields, first, second):
    assume(second)
    assert key(fields, subject=first, body=second) != key(fields, subject=first + second, body="")


@given(emails, emails, metadata)
def test_a_metadata_key_ignores_all_but_the_envelope(fields, other, named):
    rendered_anew = other | {name: fields[name] for name in ENVELOPE}
    assert key(fields, idempotency_metadata=named) == key(rendered_anew, idempotency_metadata=named)


@pytest.mark.parametrize("name", [*ENVELOPE, "idempotency_metadata"])
@few
@given(emails, metadata, st.data())
def test_a_metadata_key_follows_the_envelope_and_the_metadata(name, fields, named, data):
    def identity(values):
        recipients = {*values["to"], *values["cc"], *values["bcc"]}
        return recipients, values["subject"], values["from_email"], values["idempotency_metadata"]

    fields = fields | {"idempotency_metadata": named}
    other = fields | {name: data.draw(FIELDS.get(name, metadata))}
    assert (key(fields) == key(other)) == (identity(fields) == identity(other))


@few
@given(emails, metadata, metadata)
def test_scopes_add_up_to_the_same_metadata(fields, outer, inner):
    with idempotency_scope(**outer), idempotency_scope(**inner):
        scoped = key(fields)
    assert scoped == key(fields, idempotency_metadata=outer | inner)


@few
@given(emails, st.sampled_from([{}, {"key": "k"}, {"idempotency_metadata": {"order": 1}}]))
def test_workspaces_share_no_key_and_accounts_no_guess(fields, naming):
    built = message(**fields, **naming)
    assert len({key_of(built, workspace_id=workspace) for workspace in (None, 1, 2)}) == 3
    assert (key_of(built, "first") == key_of(built, "second")) == bool(naming)


def with_inline_image(content_id, image):
    if django.VERSION >= (6, 0):
        part = MIMEPart()
        part.set_content(image, "image", "png", cid=f"<{content_id}>")
    else:
        part = MIMEImage(image, "png")
        part["Content-ID"] = f"<{content_id}>"
    built = message(alternatives=[(f'<img src="cid:{content_id}">', "text/html")])
    built.attach(part)
    return key_of(built)


@given(st.uuids(), st.uuids(), st.binary(max_size=3), st.binary(max_size=3))
def test_an_inline_image_counts_but_its_generated_id_does_not(first, second, image, other):
    same = with_inline_image(f"{first}@x", image) == with_inline_image(f"{second}@x", other)
    assert same == (image == other)


@given(st.text("aAzZ09-_ .é\n٣", max_size=4) | st.integers(250, 260).map("k".__mul__))
def test_an_explicit_key_is_taken_as_it_is_or_refused(given_key):
    if 1 <= len(given_key) <= 256 and "\n" not in given_key:
        assert explicit.validate(given_key) == given_key
        other_case = Key.explicit(given_key.swapcase(), None).digest
        assert (key({}, key=given_key) == other_case) == (given_key == given_key.swapcase())
        assert key({}, key=given_key) == key({}, headers={"IDEMPOTENCY-key": given_key})
    else:
        with pytest.raises(InvalidIdempotencyKey):
            explicit.validate(given_key)
