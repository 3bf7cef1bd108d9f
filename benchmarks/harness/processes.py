"""Fresh processes with Django set up, for kills, races and measuring memory."""

import multiprocessing
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from benchmarks.harness.measure import timed

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["benchmarks.harness.booted"])


@contextmanager
def measuring(work):
    """Start `work()` in a process. Gives a future of its seconds and its peak memory in bytes."""
    with ProcessPoolExecutor(1, context) as executor:
        yield executor.submit(_measure, work)


def measure_alone(work):
    with measuring(work) as future:
        return future.result()


def _measure(work):
    seconds = timed(work)
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
