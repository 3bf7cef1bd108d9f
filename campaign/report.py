from collections import Counter
from dataclasses import dataclass, field

_EXAMPLES = 20
_FATES = ("arrived", "failed", "held", "unknown", "rolled back", "not accepted")
DUPLICATE, LOST, PHANTOM = "duplicates", "lost", "sent despite a rollback"
STUCK, UNEXPLAINED, RAISED = "stuck", "unknown without a fault", "wrong errors raised"
NEEDLESS_DOUBT = "unknown, though its content was never written"


@dataclass
class Tally:
    doors: Counter = field(default_factory=Counter)
    fates: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    unknown: int = 0
    ambiguous_faults: int = 0
    violations: list[tuple[str, str]] = field(default_factory=list)

    @property
    def emails(self):
        return self.doors.total()

    def add(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def render(tallies):
    total = Tally()
    for tally in tallies.values():
        total.add(tally)
    columns = [*tallies.values(), total]

    def line(label, cells):
        return f"{label:<50}" + "".join(f"{cell:>12}" for cell in cells)

    def section(title, names, counts):
        rows = [line(f"  {name}", [counts(tally)[name] for tally in columns]) for name in names]
        return [line(title, [*tallies, "total"]), *rows, ""]

    def verdict(tally):
        found = Counter(kind for kind, _ in tally.violations)
        return found + Counter(
            unknown=tally.unknown, **{"ambiguous faults": tally.ambiguous_faults}
        )

    checks = (DUPLICATE, LOST, PHANTOM, STUCK, RAISED, UNEXPLAINED, NEEDLESS_DOUBT)
    checks += ("unknown", "ambiguous faults")
    lines = [
        *section("Faults injected", sorted(total.faults), lambda tally: tally.faults),
        *section("Logical emails, by door", total.doors, lambda tally: tally.doors),
        *section("Logical emails, by fate", _FATES, lambda tally: tally.fates),
        *section("Verdict", checks, verdict),
        *(f"{kind}: {detail}" for kind, detail in total.violations[:_EXAMPLES]),
        f"{'FAILED' if total.violations else 'PASSED'}: {len(total.violations)} violations in "
        f"{total.emails} logical emails under {total.faults.total()} faults.",
    ]
    return "\n".join(lines)
