import time
from multiprocessing import RawValue


class Clock:
    """Moves the wall clock of all of a site's processes, so that no wait has to be sat out."""

    def __init__(self, ahead=0):
        self._ahead = RawValue("d", ahead)
        real_time = time.time
        time.time = lambda: real_time() + self._ahead.value

    def __reduce__(self):
        """For a process that is not a fork. It gets the time, but no later move."""
        return Clock, (self._ahead.value,)

    def advance(self, seconds):
        self._ahead.value += seconds
