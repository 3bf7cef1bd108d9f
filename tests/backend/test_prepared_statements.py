import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from django.db import connection

from django_idemmail.models import Email
from tests.support.mail import send
from tests.support.processes import output, wait_until
from tests.support.redis import free_port

pytestmark = [
    pytest.mark.django_db(transaction=True),
    pytest.mark.skipif(connection.vendor != "postgresql", reason="needs PostgreSQL"),
]


def prepared_statements():
    with connection.cursor() as cursor:
        cursor.execute("SELECT statement FROM pg_prepared_statements")
        return [statement for (statement,) in cursor.fetchall()]


@pytest.fixture
def pooler_port():
    """PgBouncer in transaction mode, which forgets all about a session after each statement."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("needs pgbouncer")
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        (settings := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\n* = host=127.0.0.1 user={connection.settings_dict['USER']}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_reset_query_always = 1\n"
        )
        unprivileged = ["--user", "nobody"] * (os.geteuid() == 0)
        with subprocess.Popen([program, "--quiet", *unprivileged, settings]) as pooler:
            wait_until(lambda: listening(port))
            yield port
            pooler.kill()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("options", [{}, {"prepare_threshold": None}])
def test_only_our_statements_are_prepared_unless_the_project_objects(smtp, monkeypatch, options):
    connection.close()
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", options)
    for n in range(50):
        send(key=f"order-{n}")
        Email.objects.count()
    assert bool(prepared_statements()) == (not options)
    assert not [statement for statement in prepared_statements() if "COUNT" in statement]
    assert connection.connection.prepare_threshold is None


def test_a_transaction_pooler_gets_no_prepared_statement(smtp, processes, pooler_port):
    pooled = {"default": {**connection.settings_dict, "PORT": pooler_port}}
    code = "print(sum(send(key=f'order-{n % 25}').replayed for n in range(50)))"
    assert output(processes.script(code, DATABASES=pooled)) == "25"
    assert Email.objects.filter(status="sent", repeats=1).count() == len(smtp.received) == 25
