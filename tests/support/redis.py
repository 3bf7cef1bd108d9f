"""A Redis server of the test's own, which it may flush and stop."""

import shutil
import socket
import subprocess

import pytest
import redis

from tests.support.processes import wait_until


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class RedisServer:
    """A context manager; skips the test where `redis-server` is not installed."""

    def __init__(self):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.caches = {
            "default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": self.url}
        }
        self._process = None

    def start(self):
        if not (program := shutil.which("redis-server")):
            pytest.skip("needs redis-server")
        self._process = subprocess.Popen(
            [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""],
            stdout=subprocess.DEVNULL,
        )
        wait_until(self._listening)
        return self

    def stop(self):
        """As in a crash: nothing is saved."""
        self._process.kill()
        self._process.wait()

    def flush(self):
        with redis.Redis.from_url(self.url) as client:
            client.flushall()

    def _listening(self):
        assert self._process.poll() is None, "redis-server did not start."
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.stop()
