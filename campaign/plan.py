"""What to run, and the mail to run it with."""

from dataclasses import dataclass
from enum import StrEnum


@dataclass(frozen=True)
class Plan:
    seed: int
    databases: tuple[str, ...]
    emails: int
    plain_django: bool
    quick: bool
    only: tuple[str, ...]
    verbose: bool


class Keyed(StrEnum):
    EXPLICIT = "explicit"
    METADATA = "metadata"
    CONTENT = "content"
    TASK = "task"

    @property
    def guessed(self):
        return self in (Keyed.CONTENT, Keyed.TASK)


@dataclass(frozen=True)
class Letter:
    """One logical email. Its name is its subject."""

    name: str
    recipients: tuple[str, ...]
    priority: str | None = None


@dataclass(frozen=True)
class Call:
    """What an application asks for in one go, and asks for again until it is told yes."""

    letters: tuple[Letter, ...]
    keyed: Keyed
    rolls_back: bool = False
    """Its transaction is rolled back once."""
    commits: bool = True
    """False if it is left at that."""

    @property
    def name(self):
        return self.letters[0].name
