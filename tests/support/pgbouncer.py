"""A PgBouncer of the test's own, in front of the test's PostgreSQL."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from django.db import connection

from tests.support.processes import wait_until
from tests.support.redis import free_port


@contextmanager
def pgbouncer(pool_size=20):
    """Yields its port. It pools transactions, and forgets all about a session after each."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("needs pgbouncer")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        (settings := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n* = host=127.0.0.1 user={connection.settings_dict['USER']}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_reset_query_always = 1\n"
            f"default_pool_size = {pool_size}\n"
        )
        unprivileged = ["--user", "nobody"] * (os.geteuid() == 0)
        with subprocess.Popen([program, "--quiet", *unprivileged, settings]) as pooler:
            try:
                wait_until(lambda: listening(port))
                yield port
            finally:
                pooler.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
