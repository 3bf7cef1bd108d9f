"""A double click posts a form twice. Both posts are the same submission, and have one effect."""

import string
from typing import Any
from uuid import UUID

from django.http import HttpRequest
from django.utils.crypto import get_random_string, salted_hmac
from django.views.decorators.debug import sensitive_variables

from django_idemmail.models.fields import new_id

_FIELD = "_form_token"
_ALPHABET = string.ascii_letters + string.digits


def form_token() -> str:
    """For the hidden field that tells one showing of a form from the next."""
    return f"{new_id().hex[:16]}{get_random_string(32)}"


class Submission:
    def __init__(self, request: HttpRequest) -> None:
        # Kept, so that a post without a token is one submission however often this is asked.
        token = request.POST.get(_FIELD, "")
        if not (len(token) == 48 and set(token[:16]) <= set(string.hexdigits)):
            token = vars(request).setdefault("idemmail_form_token", form_token())
        self._time = int(token[:16], 16)
        # With the values: going back, changing them and saving again is another submission.
        self._material: Any = (token, request.user.pk, request.path, sorted(request.POST.lists()))

    @property
    def id(self) -> UUID:
        """A version 7 UUID, dated when the form was shown."""
        stamp = self._time & ~(0xF << 12) | 7 << 12
        return UUID(int=stamp << 64 | 2 << 62 | self._number("id") % 2**62)

    @sensitive_variables()
    def secret(self, length: int) -> str:
        """The token's random part is stored nowhere, so only the same post gives this again."""
        number, base = self._number("secret"), len(_ALPHABET)
        return "".join(_ALPHABET[number // base**place % base] for place in range(length))

    def _number(self, purpose: str) -> int:
        signed = salted_hmac(f"idemmail.{purpose}", ascii(self._material), algorithm="sha256")
        return int.from_bytes(signed.digest())
