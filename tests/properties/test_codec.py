import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_idemmail.keys.fingerprint import digest
from django_idemmail.message.capture import capture
from django_idemmail.message.content import Content
from tests.support.mail import message

# The names of the format's own tags, which user data must not be able to pass for.
text = st.text() | st.sampled_from(["dict", "bytes", "uuid", "@", "part", "\n", "\udc80"])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    text,
    st.binary(),
    st.dates(),
    st.datetimes(),
    st.decimals(allow_nan=False),
    st.uuids(),
)
keys = text | st.integers() | st.binary(max_size=3) | st.uuids()
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=12
)


def dumps(value):
    return capture(message(metadata=value)).dumps()


def loads(data):
    return Content.loads(data).extras["metadata"]


@given(values)
def test_a_value_comes_back_with_its_types_and_order(value):
    assert repr(loads(dumps(value))) == repr(value).replace(", fold=1", "")


@given(st.datetimes(timezones=st.timezones()))
def test_a_time_keeps_its_offset(moment):
    assert loads(dumps(moment)).isoformat() == moment.isoformat()


@given(st.dictionaries(text, values, max_size=4), st.data())
def test_a_digest_ignores_the_order_of_a_dict(value, data):
    reordered = dict(data.draw(st.permutations(list(value.items()))))
    assert digest(value) == digest(reordered)


@given(values, st.data())
def test_content_that_was_cut_short_or_added_to_is_refused(value, data):
    dumped = dumps(value)
    for spoilt in (dumped[: data.draw(st.integers(0, len(dumped) - 1))], dumped + b"x"):
        with pytest.raises(ValueError):  # noqa: PT011 (the cause depends on where the cut falls)
            loads(spoilt)
