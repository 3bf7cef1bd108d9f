"""A project on the test's database and mail server, deployed in real processes."""

import inspect
import json
import os
import signal
import sqlite3
import sys
import textwrap
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from subprocess import TimeoutExpired
from uuid import uuid4

import pytest
import requests
from django.db import connection, connections

from django_idemmail.models import Email
from tests.support.pgbouncer import listening, pgbouncer
from tests.support.processes import wait_until
from tests.support.redis import free_port

DEADLINE = 60
URLS = "tests.host.project.urls"

# What each way to set up a database adds to its OPTIONS. `Site.use` does the rest.
_SETUPS = {
    "sqlite": {"default": {}, "wal": {}, "immediate": {"transaction_mode": "IMMEDIATE"}},
    "postgresql": {
        "default": {},
        "repeatable-read": {"isolation_level": 3},
        "serializable": {"isolation_level": 4},
        "serializable-server": {"options": "-c default_transaction_isolation=serializable"},
        "pool": {"pool": True},
        "pgbouncer": {},
        "pool-and-pgbouncer": {"pool": True},
    },
    "mysql": {
        "default": {},
        "repeatable-read": {"isolation_level": "repeatable read"},
        "serializable": {"isolation_level": "serializable"},
        "pymysql": {},
    },
}[connection.vendor]
ISOLATIONS = ("default", "wal", "repeatable-read", "serializable", "serializable-server")


def on(*setups):
    """Run a test with `site` on each of these set-ups that the database under test has."""
    return pytest.mark.parametrize("site", [s for s in setups if s in _SETUPS], indirect=True)


def only(*vendors):
    return pytest.mark.skipif(connection.vendor not in vendors, reason=f"needs one of {vendors}")


def sql(statement):
    with connection.cursor() as cursor:
        cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else None


def lock_sqlite(mode, seconds=None):
    """Another program's transaction, for so long or until it is closed."""
    other = sqlite3.connect(connection.settings_dict["NAME"], check_same_thread=False)
    other.execute(f"BEGIN {mode}")
    if seconds:
        threading.Timer(seconds, other.close).start()
    return other


class Site:
    """Change `database`, which has Django's defaults, and `settings`; then start processes."""

    def __init__(self, processes, cleanup):
        self.processes, self.cleanup = processes, cleanup
        self.database = deepcopy(connection.settings_dict) | {"OPTIONS": {}}
        self.settings = {"ROOT_URLCONF": URLS, "DATABASES": {"default": self.database}}
        self._servers, self._scenarios = [], []

    def use(self, setup):
        self.database["OPTIONS"].update(_SETUPS[setup])
        if setup == "wal":
            sql("PRAGMA journal_mode=WAL")
            self.cleanup.callback(sql, "PRAGMA journal_mode=DELETE")
        elif setup == "pymysql":
            self.database["ENGINE"] = "tests.host.project.pymysql_engine"
        elif setup.endswith("pgbouncer"):
            self.use_pgbouncer(20)

    def use_pgbouncer(self, pool_size):
        self.database["PORT"] = self.cleanup.enter_context(pgbouncer(pool_size))

    def use_role(self, most_connections):
        """Connect as a user of its own, whose connections can be limited and counted."""
        role = self.database["USER"] = f"idemmail_{uuid4().hex[:12]}"
        if connection.vendor == "postgresql":
            sql(f"CREATE ROLE {role} LOGIN CONNECTION LIMIT {most_connections}")
            self.cleanup.callback(sql, f"DROP ROLE {role}")
            sql(f"GRANT pg_read_all_data, pg_write_all_data TO {role}")
        else:
            user = f"{role}@'127.0.0.1'"
            sql(f"CREATE USER {user} WITH MAX_USER_CONNECTIONS {most_connections}")
            self.cleanup.callback(sql, f"DROP USER {user}")
            sql(f"GRANT ALL ON {self.database['NAME']}.* TO {user}")

    def open_connections(self):
        """After `use_role`."""
        if connection.vendor == "postgresql":
            sessions = "pg_stat_activity WHERE usename"
        else:
            sessions = "information_schema.processlist WHERE user"
        return sql(f"SELECT count(*) FROM {sessions} = '{self.database['USER']}'")[0][0]

    def use_empty_database(self, options=""):
        name = self.database["NAME"] = f"{self.database['NAME']}_{uuid4().hex[:6]}"
        if connection.vendor == "sqlite":
            self.cleanup.callback(lambda: Path(name).unlink(missing_ok=True))
            self.database["OPTIONS"] = connection.settings_dict["OPTIONS"]
            return
        sql(f"CREATE DATABASE {name} {options}")
        force = " WITH (FORCE)" * (connection.vendor == "postgresql")
        self.cleanup.callback(sql, f"DROP DATABASE {name}{force}")

    def start(self, scenario, *arguments, deadline=DEADLINE):
        """Call a function in a new process. It sees its module's names, but not its test's."""
        source = textwrap.dedent(inspect.getsource(scenario))
        call = json.dumps([scenario.__module__, scenario.__name__, source, arguments, deadline])
        process = self.processes.python("-m", "tests.host.project.scenario", call, **self.settings)
        self._scenarios.append(process)
        return process

    def run(self, scenario, *arguments, **options):
        return result(self.start(scenario, *arguments, **options))

    def gunicorn(self, *options):
        port = free_port()
        application = "tests.api.site:application('wsgi')"
        options += ("--preload", "--log-level=warning", "--graceful-timeout=1")
        command = ["-m", "gunicorn", application, f"--bind=127.0.0.1:{port}", *options]
        self._servers.append(self.processes.python(*command, **self.settings))
        return _url_once_listening(port)

    def uvicorn(self):
        port = free_port()
        application = "django.core.asgi:get_asgi_application"
        options = ("--factory", "--lifespan=off", "--log-level=warning", f"--port={port}")
        self.processes.python("-m", "uvicorn", application, *options, **self.settings)
        return _url_once_listening(port)

    def celery_worker(self, broker):
        command = ["-m", "celery", "-q", "-A", "tests.host.project.tasks", "worker", "-c2"]
        options = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        settings = self.settings | {"CELERY_BROKER_URL": broker}
        self._servers.append(self.processes.python(*command, *options, **settings))

    def stop(self):
        for server in self._servers:  # Killing one would orphan its workers.
            server.send_signal(signal.SIGQUIT)
            with suppress(TimeoutExpired):
                server.wait(10)
        while self._scenarios:
            with suppress(ProcessLookupError):
                os.killpg(self._scenarios.pop().pid, signal.SIGKILL)
        self.processes.end_all()


def _url_once_listening(port):
    wait_until(lambda: listening(port))
    return f"http://127.0.0.1:{port}"


def pause():
    """In a scenario: let the test look, until it calls `resume` or `result`."""
    print("paused", flush=True)
    sys.stdin.readline()


def paused(process):
    assert process.stdout.readline() == "paused\n", "The scenario failed; see its stderr."
    return process


def resume(process):
    print(file=process.stdin, flush=True)
    return process


def result(process):
    process.stdin.close()
    assert process.wait() == 0, "The scenario failed or hung; see its stderr."
    return json.loads(process.stdout.readline())


def get_all(urls, at_once):
    """How many answers had each status."""
    with ThreadPoolExecutor(at_once) as threads:
        answers = threads.map(lambda url: requests.get(url, timeout=DEADLINE / 2), urls)
        return Counter(answer.status_code for answer in answers)


def in_threads(function, count):
    """Call `function(number)` in so many threads from the same instant, and return the results."""
    start = threading.Barrier(count)

    def call(number):
        start.wait()
        try:
            return function(number)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(call, range(count)))


def history():
    return Counter(Email.objects.values_list("status", flat=True))


def assert_history(**expected):
    """A record may be written a little after its send."""
    with suppress(AssertionError):
        wait_until(lambda: history() == expected, timeout=15)
    assert history() == expected


def orders(count):
    return sorted(f"Order {number}" for number in range(count))
