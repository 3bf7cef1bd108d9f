"""What happened in a round, written by all of its processes and safe from kill -9."""

import json
import os
import tempfile


class Journal:
    def __init__(self):
        self._descriptor, path = tempfile.mkstemp()
        self._appender = os.open(path, os.O_WRONLY | os.O_APPEND)
        os.unlink(path)
        self._entries = []
        self._read = 0

    def write(self, event, **details):
        os.write(self._appender, json.dumps({"event": event, **details}).encode() + b"\n")

    def fault(self, kind, *, doubts=0):
        """`doubts` is how many emails this fault may leave `unknown`."""
        self.write("fault", kind=kind, doubts=doubts)

    def entries(self, event):
        unread = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, self._read)
        whole_lines = unread[: unread.rfind(b"\n") + 1]
        self._read += len(whole_lines)
        self._entries += map(json.loads, whole_lines.splitlines())
        return [entry for entry in self._entries if entry["event"] == event]

    def calls(self, event):
        return {entry["call"] for entry in self.entries(event)}

    def close(self):
        os.close(self._descriptor)
        os.close(self._appender)
