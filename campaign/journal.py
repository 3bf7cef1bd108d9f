"""What happened in a round, written by all of its processes and safe from kill -9."""

import json
import os
from collections import defaultdict


class Journal:
    def __init__(self, path):
        self._path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        self._entries = defaultdict(list)
        self._read = 0

    def __reduce__(self):
        return Journal, (self._path,)

    def write(self, event, **details):
        os.write(self._descriptor, json.dumps({"event": event, **details}).encode() + b"\n")

    def fault(self, kind, *, doubts=0, unseen=False):
        """It may leave so many emails `unknown`; if `unseen`, even some that no server has read."""
        self.write("fault", kind=kind, doubts=doubts, unseen=unseen)

    def saw(self, sight):
        self.write("sight", kind=sight)

    def entries(self, event):
        size = os.fstat(self._descriptor).st_size
        unread = os.pread(self._descriptor, size - self._read, self._read)
        whole_lines = unread[: unread.rfind(b"\n") + 1]
        self._read += len(whole_lines)
        for entry in map(json.loads, whole_lines.splitlines()):
            self._entries[entry["event"]].append(entry)
        return self._entries[event][:]

    def calls(self, event):
        return {entry["call"] for entry in self.entries(event)}

    def close(self):
        os.close(self._descriptor)
