"""A TCP proxy in front of the database, which cuts a connection on request."""

from tests.support.proxy import Proxy

_PORTS = {"postgresql": 5432, "mysql": 3306}


class DatabaseProxy(Proxy):
    def __init__(self, connection):
        """Reroutes `connection`, which must be closed, until `close()`."""
        self._settings = connection.settings_dict
        self._own_port = self._settings["PORT"]
        super().__init__(int(self._own_port or _PORTS[connection.vendor]))
        self._settings["PORT"] = self.port
        self._cut = self._unheard = None
        self.refusals = 0
        """How many new connections are still to be turned away."""
        self.__enter__()

    def cut_next_request(self, *, executed, refusals=0):
        """With `executed`, the server carries it out and only the answer is lost."""
        self._cut = executed, refusals

    def close(self):
        self._settings["PORT"] = self._own_port
        self.__exit__()

    def admits(self):
        if refused := self.refusals > 0:
            self.refusals -= 1
        return not refused

    def passes(self, source, sink, is_reply):
        if is_reply or not self._cut:
            return source is not self._unheard
        (executed, self.refusals), self._cut = self._cut, None
        self._unheard = sink
        return executed
