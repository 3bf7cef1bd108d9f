"""The run's counts, ending with the table of docs/guarantees.md."""

from campaign.tally import DUPLICATE, LOST, VIOLATIONS, Means, Truth

_EXAMPLES = 20
_COLUMNS = {
    "Emails": lambda tally: tally.emails,
    "Faults": lambda tally: tally.faults.total(),
    "Duplicates": lambda tally: tally.verdict[DUPLICATE],
    "Lost": lambda tally: tally.verdict[LOST],
    "`unknown`": lambda tally: tally.unknown.total(),
    "Of those, never written": lambda tally: tally.count_unknown(truths=[Truth.UNWRITTEN]),
    "Of those, despite keys or events": lambda tally: tally.count_unknown(
        [Means.KEYS, Means.EVENTS]
    ),
    "Ambiguous faults": lambda tally: tally.ambiguous_faults,
}


def render(total, rows):
    unknown = {f"{means}: {truth}": count for (means, truth), count in total.unknown.items()}
    lines = [
        *_section("Faults injected", sorted(total.faults.items())),
        *_section("What they led to", sorted(total.sights.items())),
        *_section("Logical emails, by door", total.doors.items()),
        *_section("Logical emails, by fate", total.fates.most_common()),
        *_section("Unknown emails, by means to settle them and by truth", sorted(unknown.items())),
        *_section("Violations", [(kind, total.verdict[kind]) for kind in VIOLATIONS]),
        *_table(rows),
        *(f"{kind}: {detail}" for kind, detail in total.violations[:_EXAMPLES]),
        f"{'FAILED' if total.violations else 'PASSED'}: {len(total.violations)} violations in "
        f"{total.emails} logical emails under {total.faults.total()} faults.",
    ]
    return "\n".join(lines)


def _section(title, counts):
    return [title, *(f"  {name:<60}{count:>8}" for name, count in counts), ""]


def _table(tallies):
    rows = [
        [name, *(f"{count(tally):,}" for count in _COLUMNS.values())]
        for name, tally in tallies.items()
    ]
    header, *body = (f"| {' | '.join(row)} |" for row in [["Set-up", *_COLUMNS], *rows])
    return [header, "|---" * (len(_COLUMNS) + 1) + "|", *body, ""]
