import hashlib
import json
from unittest.mock import patch

from django.test import RequestFactory
from hypothesis import given
from hypothesis import strategies as st

from django_idemmail.api import hashing, json_body

TEXT = st.text('"\\,[]{} aé😀\x7f')
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


def values_in(data):
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    return sum(1 + values_in(item) for item in items)


@given(JSON, st.sampled_from([None, 1]))
def test_values_are_counted_exactly_without_parsing(data, indent):
    text, count = json.dumps(data, indent=indent), values_in(data)
    for most in range(max(count - 1, 0), count + 1):
        with patch.object(json_body, "MOST_JSON_VALUES", most):
            assert json_body.has_too_many_values(text) == (count > most)


@given(JSON)
def test_a_requests_hash_is_that_of_its_sorted_json(data):
    """Stored keys hold this hash, so it must not change."""
    whole = json.dumps(["a", data], sort_keys=True)
    expected = hashlib.sha256(whole.encode()).hexdigest()[:32]
    for length in ("1", "50000000", ""):  # At once, in pieces, and of unknown size.
        request = RequestFactory().post("/", CONTENT_LENGTH=length)
        with patch.object(hashing, "_PIECE", 2):
            assert hashing.of_values(request, "a", data) == expected
