"""Gunicorn, and a client on bare sockets, which leaves the cores to the server."""

import json
import os
import socket
import subprocess
import sys
from collections import deque
from contextlib import contextmanager

WORKERS = 2


def post(path, body, **headers):
    content = json.dumps(body)
    headers |= {"Host": "127.0.0.1", "Content_Type": "application/json"}
    headers |= {"Content_Length": len(content), "Connection": "close"}
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([f"POST {path} HTTP/1.1", *lines, "", content]).encode()


@contextmanager
def gunicorn(**database):
    """`database` is added to its entry in DATABASES."""
    environment = os.environ | {"BENCHMARK_CONNECTION": json.dumps(database)}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "django.core.wsgi:get_wsgi_application()"]
        command += [f"--workers={WORKERS}", f"--bind=fd://{listener.fileno()}", "--log-level=error"]
        server = subprocess.Popen(command, pass_fds=[listener.fileno()], env=environment)
        try:
            yield listener.getsockname()
        finally:
            server.terminate()
            server.wait()


def exchange(address, requests, *, status, at_once=2 * WORKERS):
    """Send the requests, so many at a time, and check the status of each answer."""
    open_sockets = deque()

    def read_oldest():
        with open_sockets.popleft() as connection:
            answer = b"".join(iter(lambda: connection.recv(65536), b""))
        if answer[9:12] != b"%d" % status:
            raise AssertionError(f"Expected {status}, got {answer[:500]!r}")

    for request in requests:
        if len(open_sockets) == at_once:
            read_oldest()
        open_sockets.append(connection := socket.socket())
        connection.connect(address)
        connection.sendall(request)
    while open_sockets:
        read_oldest()
