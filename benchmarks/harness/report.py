"""Markdown tables, printed a row at a time."""


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def megabytes(size):
    return f"{size / 1e6:.0f} MB"


def per_second(rate):
    return f"{rate:,.0f}/s"


class Table:
    def __init__(self, title, *columns):
        print(f"\n### {title}\n")
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells):
        print(f"| {' | '.join(map(str, cells))} |")


class Comparison(Table):
    def __init__(self, title):
        super().__init__(title, "Case", "Ours", "Beside", "Theirs", "Ratio", "Target", "Met")

    def faster(self, case, ours, peer, theirs, *, at_least=None, unit=duration):
        """How many times as fast we are. The figures are seconds, or rates with `per_second`."""
        ratio = ours / theirs if unit is per_second else theirs / ours
        verdict = _verdict(f"at least {at_least}x", ratio >= at_least) if at_least else ("", "")
        self.row(case, unit(ours), peer, unit(theirs), f"{ratio:.2f}x as fast", *verdict)

    def costs(self, case, ours, peer, theirs, *, at_most=None, unit=duration):
        """How many times as much time, or with `megabytes` memory, we take."""
        ratio = ours / theirs
        verdict = _verdict(f"at most {at_most}x", ratio <= at_most) if at_most else ("", "")
        self.row(case, unit(ours), peer, unit(theirs), f"{ratio:.2f}x as much", *verdict)


def _verdict(target, met):
    return target, "yes" if met else "**no**"
