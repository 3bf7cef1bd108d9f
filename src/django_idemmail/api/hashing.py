"""What makes two requests the same one. Stored keys hold these hashes, so they must not change."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, RawPostDataException
from django.utils.datastructures import MultiValueDict
from rest_framework.request import Request

from django_idemmail.api import json_body

# Escapes can make a text six times as long, so a larger body is encoded in pieces, more slowly.
_ENCODED_AT_ONCE = 4 * 2**20
_PIECE = 2**16


def of_values(request: HttpRequest, *values: Any) -> str:
    """The same for JSON that differs only in spacing and in the order of names.

    `values` come from `request`, whose length says how large they can be.
    """
    length = json_body.declared_length(request)
    at_once = length is not None and length <= _ENCODED_AT_ONCE
    pieces: Iterable[str] = [_ENCODER.encode(values)] if at_once else _pieces(values)
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece.encode())
    return digest.hexdigest()[:32]


def of_view_request(request: Request) -> str:
    """Of the method, the URL and a body of any type."""
    http = request._request
    target = (http.method, http.path, http.META.get("QUERY_STRING", ""))
    # A multipart body has a new boundary on every try.
    if http.content_type != "multipart/form-data":
        with suppress(RawPostDataException, RequestDataTooBig):
            body = http.body  # Unlike `request.data`, it leaves the view both ways to read.
            with suppress(ValueError, RecursionError):
                if not json_body.has_too_many_values(text := body.decode()):
                    return of_values(http, target, ["parsed", _DECODER.decode(text)])
            return of_values(http, target, ["raw", body])
    data = request.data
    fields = dict(data.lists()) if isinstance(data, MultiValueDict) else data
    return of_values(http, target, ["parsed", fields])


def is_longer(data: Any, size: int) -> bool:
    """Whether it takes more than so many bytes as JSON."""
    return any(length > size for length in accumulate(map(len, _pieces(data))))


def _pieces(data: Any) -> Iterator[str]:
    """What `_ENCODER` makes of it."""
    if isinstance(data, dict):
        yield "{"
        for index, name in enumerate(sorted(data)):
            yield f"{', ' if index else ''}{json.dumps(name)}: "
            yield from _pieces(data[name])
        yield "}"
    elif isinstance(data, list | tuple):
        yield "["
        for index, item in enumerate(data):
            yield ", " if index else ""
            yield from _pieces(item)
        yield "]"
    elif isinstance(data, str) and len(data) > _PIECE:
        yield '"'
        for start in range(0, len(data), _PIECE):
            yield json.dumps(data[start : start + _PIECE])[1:-1]
        yield '"'
    else:
        yield _ENCODER.encode(data)


def _plain(value: Any) -> str:
    """The text of a value that has no form in JSON."""
    if isinstance(value, UploadedFile):
        found = hashlib.sha256()
        for chunk in value.chunks():
            found.update(chunk)
        value.seek(0)
        return f"{value.name}:{found.hexdigest()}"
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)


_ENCODER = json.JSONEncoder(sort_keys=True, default=_plain)
_DECODER = json.JSONDecoder(parse_float=lambda text: ["float", text])  # No digit is rounded off.
