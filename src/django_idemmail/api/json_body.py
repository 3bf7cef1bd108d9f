"""Reads a request's JSON, and refuses what would cost too much or could not be stored."""

import json
import math
import re
from collections import Counter
from itertools import islice
from typing import Any

from django.http import HttpRequest

from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.wire import LARGEST_MESSAGE
from django_idemmail.models.fields import storable

# Room for the largest message in base64.
LARGEST_BODY = LARGEST_MESSAGE * 7 // 5
DEEPEST_JSON = 32
MOST_JSON_VALUES = 200_000
LONGEST_JSON_NAME = 1000

# Each value in a list or an object follows a comma or an opening bracket, outside any string.
_UP_TO_A_VALUE = re.compile(
    r"""
    (?: [^",\[{]++
      | " [^"\\]*+ (?: \\. [^"\\]*+ )*+ "?    # A string, even if it never ends
      | [\[{] \s*+ [\]}]                      # An empty list or object
    )*+
    (?P<start> [,\[{] )?
    """,
    re.VERBOSE | re.DOTALL,
)
_TOO_LARGE = "A message may have 40 MB, and a request 56 MB."
_TOO_DEEP = f"JSON may be nested {DEEPEST_JSON} levels deep."


def read_object(request: HttpRequest) -> dict[str, Any]:
    """The body, whatever its Content-Type says. An empty one is an empty object."""
    raw = _read(request)
    try:
        text = raw.decode(json.detect_encoding(raw), "surrogatepass")
        del raw  # Up to 56 MB.
        if has_too_many_values(text):
            raise ApiError(Cause.TOO_LARGE, f"JSON may have {MOST_JSON_VALUES} values.")
        data = json.loads(text, object_pairs_hook=_object) if text.strip() else {}
    except RecursionError:
        raise ApiError(Cause.MALFORMED, _TOO_DEEP) from None
    except ValueError as error:
        raise ApiError(Cause.MALFORMED, f"The body is not valid JSON in UTF-8: {error}.") from None
    if data == []:  # PHP writes an empty object so.
        return {}
    if not isinstance(data, dict):
        raise ApiError(Cause.MALFORMED, "The body must be a JSON object.")
    _check_values(data)
    return data


def has_too_many_values(text: str) -> bool:
    """Counted before parsing, which takes up to 25 times the memory of the text."""
    if sum(map(text.count, ",[{")) <= MOST_JSON_VALUES:
        return False
    starts = (found for found in _UP_TO_A_VALUE.finditer(text) if found["start"])
    return next(islice(starts, MOST_JSON_VALUES, None), None) is not None


def declared_length(request: HttpRequest) -> int | None:
    declared = str(request.META.get("CONTENT_LENGTH") or "")
    return int(declared[:20]) if declared.isdecimal() else None


def _read(request: HttpRequest) -> bytes:
    """From the stream: `request.body` would stop at DATA_UPLOAD_MAX_MEMORY_SIZE."""
    meta, stream = request.META, request
    declared = declared_length(request)
    if declared and declared > LARGEST_BODY:
        raise ApiError(Cause.TOO_LARGE, _TOO_LARGE)
    if declared is None and "HTTP_TRANSFER_ENCODING" in meta and "wsgi.input" in meta:
        # Under WSGI, Django reads a chunked body as an empty one.
        if not meta.get("wsgi.input_terminated"):
            raise ApiError(Cause.MALFORMED, "This server needs a Content-Length header.")
        stream = meta["wsgi.input"]
    try:
        raw = stream.read(LARGEST_BODY + 1)
    except OSError as error:
        raise ApiError(Cause.MALFORMED, "The body did not arrive in full.") from error
    if len(raw) > LARGEST_BODY:
        raise ApiError(Cause.TOO_LARGE, _TOO_LARGE)
    return raw


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if any(len(name) > LONGEST_JSON_NAME for name, _ in pairs):
        raise ApiError(Cause.MALFORMED, f"A name in JSON may have {LONGEST_JSON_NAME} characters.")
    if len(found := dict(pairs)) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ApiError(Cause.MALFORMED, f"A JSON object has the name {name[:100]!r} twice.")
    return found


def _check_values(data: dict[str, Any]) -> None:
    """Refuse what no database would store. Each value is named by the field that it is in."""
    waiting: list[tuple[str, Any, int]] = [("The body", data, 1)]
    while waiting:
        name, value, depth = waiting.pop()
        if isinstance(value, str):
            if "\0" in value or not (value.isascii() or storable(value) == value):
                problem = "Text cannot hold NUL or half of a surrogate pair."
                raise ApiError(Cause.MALFORMED, f"{name[:100]}: {problem}")
        elif isinstance(value, dict | list):
            if depth > DEEPEST_JSON:
                raise ApiError(Cause.MALFORMED, _TOO_DEEP)
            if isinstance(value, dict):
                waiting += [(key, item, depth + 1) for key, item in value.items()]
                waiting.append((name, "".join(value), depth))
            else:
                waiting += [(name, item, depth + 1) for item in value]
        elif isinstance(value, float) and not math.isfinite(value):
            raise ApiError(Cause.MALFORMED, f"{name[:100]}: A number must be finite.")
