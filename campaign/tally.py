"""What the judge has counted."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

VIOLATIONS = (
    DUPLICATE := "duplicates",
    LOST := "lost",
    PHANTOM := "sent unasked, or despite a rollback",
    STUCK := "stuck",
    RAISED := "wrong errors raised",
    UNEXPLAINED := "unknown without a fault",
    NEEDLESS_DOUBT := "unknown, though its content was never written",
    UNSETTLED := "unknown, though a key or an event could settle it",
    WRONG_OUTCOME := "history disagrees with the events",
    DISORDER := "against PACE or priority",
    IDLE := "faults that did not strike",
    BROKEN := "rounds that broke down",
)


class Means(StrEnum):
    """What there was to settle an `unknown` email with."""

    NONE = "no keys or events"
    KEYS = "keys"
    EVENTS = "events"
    RELEASE = "left by the release"


class Truth(StrEnum):
    """What the server knows of an `unknown` email."""

    TAKEN = "taken"
    DROPPED = "written, not taken"
    REJECTED = "not taken, and its repeat rejected"
    UNWRITTEN = "never written"


@dataclass
class Tally:
    doors: Counter = field(default_factory=Counter)
    fates: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    sights: Counter = field(default_factory=Counter)
    unknown: Counter = field(default_factory=Counter)
    """By `Means` and `Truth`."""
    ambiguous_faults: int = 0
    violations: list[tuple[str, str]] = field(default_factory=list)

    @property
    def emails(self):
        return self.doors.total()

    @property
    def verdict(self):
        return Counter(kind for kind, _ in self.violations)

    def count_unknown(self, means=tuple(Means), truths=tuple(Truth)):
        return sum(self.unknown[one, truth] for one in means for truth in truths)

    def violate(self, kind, detail):
        self.violations.append((kind, detail))

    def add(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)
