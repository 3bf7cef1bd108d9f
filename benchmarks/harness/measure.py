import gc
import time
from statistics import median


def timed(work):
    """The seconds that `work()` takes."""
    gc.collect()  # Nobody pays for the garbage of the contestant before.
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def interleave(contestants, rounds, *, once=()):
    """Each contestant's median. A contestant is a function that does a round and gives its figure.

    They take turns, in changing order, so that a machine's slow spell falls on all alike.
    Those named in `once` are too slow for more than one round.
    """
    figures = {name: [] for name in contestants}
    for number in range(rounds):
        for name in reversed(contestants) if number % 2 else contestants:
            if name not in once or number == rounds // 2:
                figures[name].append(contestants[name]())
    return {name: median(values) for name, values in figures.items()}
