"""A TCP proxy in front of the database, which cuts a connection on request."""

import select
import socket
import threading
from contextlib import suppress

_PORTS = {"postgresql": 5432, "mysql": 3306}


class DatabaseProxy:
    def __init__(self, connection):
        """Reroutes `connection`, which must be closed, until `close()`."""
        self._settings = connection.settings_dict
        self._own_port = self._settings["PORT"]
        self._upstream = self._settings["HOST"], int(self._own_port or _PORTS[connection.vendor])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._settings["PORT"] = self._listener.getsockname()[1]
        self._cut = None
        self.refusals = 0
        """How many new connections are still to be turned away."""
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_next_request(self, *, executed, refusals=0):
        """With `executed`, the server carries it out and only the answer is lost."""
        self._cut = executed, refusals

    def close(self):
        self._settings["PORT"] = self._own_port
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self.refusals:
                    self.refusals -= 1
                    client.close()
                else:
                    threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return
                if source is client and self._cut:
                    (executed, self.refusals), self._cut = self._cut, None
                    if executed:
                        server.sendall(data)
                        server.recv(1)
                    return
                (server if source is client else client).sendall(data)
