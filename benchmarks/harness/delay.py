"""Puts the database at a distance: a relay on loopback, in a process of its own."""

import multiprocessing
import os
import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress

from django.db import connection


@contextmanager
def database_away(seconds):
    """Each round trip takes that much longer."""
    settings, context = connection.settings_dict, multiprocessing.get_context("spawn")
    usual = settings["PORT"]
    default = {"postgresql": os.environ.get("PGPORT", 5432), "mysql": 3306}[connection.vendor]
    port = int(usual or default)
    ours, theirs = context.Pipe()
    process = context.Process(target=_relay, args=(theirs, port, seconds), daemon=True)
    process.start()
    connection.close()
    settings["PORT"] = ours.recv()
    try:
        yield
    finally:
        connection.close()
        settings["PORT"] = usual
        process.kill()
        process.join()


def _relay(pipe, port, seconds):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    listener = socket.create_server(("127.0.0.1", 0))
    pipe.send(listener.getsockname()[1])
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for ends in ((client, server, 0), (server, client, seconds)):
            ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=_pump, args=ends, daemon=True).start()


def _pump(source, sink, seconds):
    with source, suppress(OSError):
        while data := source.recv(1 << 20):
            if seconds:
                time.sleep(seconds)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
