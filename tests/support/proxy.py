import socket
import threading
from contextlib import suppress


class Proxy:
    """Passes TCP through to a port on loopback, until it is told to cut it."""

    def __init__(self, target_port):
        self.target_port = target_port
        self.up = True
        self.turned_away = 0
        self.replies_to_drop = 0
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def cut(self):
        """End every connection, and turn new ones away until `up` is set again."""
        self.up = False
        _shut(*self._sockets)

    def admits(self):
        return self.up

    def passes(self, source, sink, is_reply):
        """False ends the connection, in place of what has just been read from `source`."""
        if dropped := bool(is_reply and self.replies_to_drop):
            self.replies_to_drop -= 1
        return not dropped

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        _shut(self._listener)
        self.cut()
        for one in (self._listener, *self._sockets):
            one.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if not self.admits():
                    self.turned_away += 1
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self.target_port))
                self._sockets += [client, server]
                for ends in ((client, server, False), (server, client, True)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, is_reply):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and self.passes(source, sink, is_reply):
                sink.sendall(data)
        _shut(source, sink)


def _shut(*sockets):
    for one in sockets:
        with suppress(OSError):
            one.shutdown(socket.SHUT_RDWR)
