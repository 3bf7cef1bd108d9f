"""One person's address: found in text however it is spelled there, and taken out."""

import html
import json
import re
import unicodedata
from contextlib import suppress
from email.utils import getaddresses
from typing import Any
from urllib.parse import quote, unquote

from django.utils.encoding import punycode

ERASED = "erased@erased.invalid"
"""Valid wherever an address is, and nobody's."""

_PASTED = re.compile(r"""([^\s<>()\[\],;:"“”‘«»`@]+)"?@([\w-]+(?:\.[\w-]+)*)""")
_LONGEST_INPUT = 1000
_LETTER = "a-z0-9À-ɏ"  # Not \w: Chinese and Japanese put no space before an address.
_AFTER_ESCAPE = r"(?<=%[0-9a-f]{2})|(?<=%25[0-9a-f]{2})|(?<=\\[nrt])|(?<=\\u00[0-9a-f]{2})"
_AFTER_BYTES_QUOTE = r"(?<=\bb')"  # As in the text of smtplib's errors.
_START = (
    rf"(?:(?<![{_LETTER}_])(?<![{_LETTER}][.+'-])(?<![{_LETTER}]%2b)"
    rf"|(?<!%2b)(?:{_AFTER_ESCAPE})|{_AFTER_BYTES_QUOTE})"
)
_END = rf"(?![.-]?[{_LETTER}])"


class Mentions:
    def __init__(self, pasted: str) -> None:
        """Raises ValueError unless the text holds exactly one address."""
        local, domain = _read(pasted)
        self.address = f"{local}@{domain}"
        domains = {domain}
        with suppress(UnicodeError):  # Python knows only IDNA 2003.
            domains.add(domain.encode().decode("idna"))
        either_domain = "|".join(map(_spellings, sorted(domains)))
        address = (
            f'(?:"{_spellings(local)}"|{_spellings(local)}){_spellings("@")}(?:{either_domain})'
        )
        self._whole = re.compile(f"{_START}{address}{_END}", re.IGNORECASE)
        self._joined = re.compile(f"(?<![{_LETTER}]){address}(?![{_LETTER}])", re.IGNORECASE)
        # Every spelling has this, and looking for it is far quicker than the pattern.
        self._sign = max(re.findall("[a-z0-9]*", local), key=len)

    def _has_sign(self, text: str) -> bool:
        return self._sign in text.lower()

    def may_be_in(self, values: list[Any]) -> bool:
        """Quick, and true wherever `without` or `name_without` would change something."""
        if not self._has_sign(str(values)):
            return False
        texts = "\n".join(value for value in values if isinstance(value, str))
        others = [value for value in values if isinstance(value, list | dict)]
        return self.name_without(texts) != texts or self.found_in(others)

    def found_in(self, value: Any) -> bool:
        return bool(self.without(value) != value)

    def is_address(self, value: Any) -> bool:
        """Whether it is this address and no other, with or without a name."""
        if not (isinstance(value, str) and self._has_sign(value) and self._whole.search(value)):
            return False
        mailboxes = [mailbox for _, mailbox in getaddresses([value])]
        return len(mailboxes) == 1 and self._whole.fullmatch(mailboxes[0]) is not None

    def without(self, value: Any) -> Any:
        """Text gets `ERASED` in its place. A list loses that item, and a dict that key."""
        if isinstance(value, str):
            return self._whole.sub(ERASED, value) if self._has_sign(value) else value
        if isinstance(value, bytes):
            text = self.without(value.decode(errors="surrogateescape"))
            return text.encode(errors="surrogateescape")
        if isinstance(value, list):
            return [self.without(item) for item in value if not self.is_address(item)]
        if isinstance(value, dict):
            kept = (pair for pair in value.items() if not self.is_address(pair[0]))
            return {self.without(key): self.without(item) for key, item in kept}
        return value

    def name_without(self, name: str) -> str:
        """For keys and file names, which join words to an address: welcome-ann@example.com.pdf."""
        return str(self.without(self._joined.sub(ERASED, name)))


def _read(pasted: str) -> tuple[str, str]:
    if len(pasted) > _LONGEST_INPUT:
        raise ValueError(f"An address may have {_LONGEST_INPUT} characters, with its name.")
    visible = "".join(char for char in pasted if unicodedata.category(char) != "Cf")
    text = unicodedata.normalize("NFKC", visible).lower().replace("’", "'")
    if "mailto:" in text or "@" not in text:
        text = unquote(text)
    try:
        found = {(local.lstrip("'"), punycode(domain)) for local, domain in _PASTED.findall(text)}
    except UnicodeError:
        found = set()
    if len(found) > 1:
        raise ValueError(f"{pasted!r} holds {len(found)} addresses. Give one at a time.")
    if not found or not min(found)[0]:
        raise ValueError(f"{pasted!r} is not an email address, such as ann@example.com.")
    return found.pop()


def _spellings(text: str) -> str:
    """A pattern for the text as it is, and as URLs, HTML and JSON escape it."""

    def one(char: str) -> str:
        if char.isascii() and char.isalnum():
            return char
        in_url, code = quote(char, safe=""), ord(char)
        forms = {char, in_url, quote(in_url), html.escape(char), json.dumps(char)[1:-1]}
        forms |= {f"&#{code};", f"&#x{code:x};", f"\\u{code:04x}"}
        return f"(?:{'|'.join(map(re.escape, sorted(forms)))})"

    return "".join(map(one, text))
