"""What was typed or pasted into a search box, taken apart."""

import re
import unicodedata
from uuid import UUID

LONGEST_TERM = 500
TEXT_PREFIX = "contains:"

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_QUOTES = "\"'`“”„‘’«»"
_ADDRESS = r"""[^\s<>\[\],;:"“”«»()@]+@[\w-]+(?:\.[\w-]+)+"""
# As mail programs write it: Ann Lee <ann@example.com>, or Ann Lee [mailto:ann@example.com].
_ENTRY = re.compile(
    rf"(?P<name>[^<>\[\]@]*?)[<\[(]\s*(?:mailto:)?(?P<bracketed>{_ADDRESS})\s*[>\])]"
    rf"|(?:mailto:)?(?P<bare>{_ADDRESS})(?:\?\w+=\S*)?",
    re.IGNORECASE,
)
_LABEL = re.compile(r"(?<!\S)(?:to|cc|bcc|subject|message-id|id|key|re|fwd?|aw|wg):(?!\S)", re.I)
_ID = re.compile(
    r"(?:[a-z]{2,3}_|idemmail-)?([0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12})", re.IGNORECASE
)
# Apostrophes part words, since programs change one kind into the other.
_WORD = re.compile(r"""["“„]([^"“”]+)["“”]|([^\s'’]+)""")


class Term:
    def __init__(self, typed: str) -> None:
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", typed)).strip()
        self.only_text = text.lower().startswith(TEXT_PREFIX)
        self.text = text[len(TEXT_PREFIX) :].strip() if self.only_text else text
        self.addresses: list[str] = []
        self.names: list[str] = []
        """What stood before an address in brackets. The mail may have gone without that name."""
        self.words = _words(_ENTRY.sub(self._take_address, _LABEL.sub(" ", self.text)))
        if not (self.words or self.addresses):
            self.words = self.text.split()

    def _take_address(self, found: re.Match[str]) -> str:
        """Returns what is left to search for: a number is no part of a name."""
        self.addresses.append((found["bracketed"] or found["bare"]).lstrip(f"{_QUOTES}*"))
        words = _words(found["name"] or "")
        numbers = [word for word in words if any(map(str.isdigit, word))]
        self.names += [word for word in words if word not in numbers]
        return f" {' '.join(numbers)} "

    @property
    def spellings(self) -> set[str]:
        """The whole of it as one key or id, which may itself hold spaces and punctuation."""
        unlabelled = _LABEL.sub("", self.text).strip()
        whole = {self.text, self.text.strip(_QUOTES), unlabelled, _trim(unlabelled)}
        return whole - {""}

    @property
    def as_text(self) -> str:
        """The search that reads all text for the same."""
        return f"{TEXT_PREFIX} {self.text}"


def ids_in(*words: str) -> list[UUID]:
    return [UUID(found[1]) for found in map(_ID.fullmatch, words) if found]


def _words(text: str) -> list[str]:
    found = (phrase.strip() or _trim(word) for phrase, word in _WORD.findall(text))
    return list(dict.fromkeys(filter(None, found)))


def _trim(word: str) -> str:
    """Without the punctuation around it: "#1042," is sought as 1042."""
    edges = {c for c in word if unicodedata.category(c)[0] == "P" or c in "<>`|"}
    return word.strip("".join(edges))
