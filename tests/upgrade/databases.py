"""Scratch databases, on the server that TEST_DATABASE names."""

import os
import shutil
from contextlib import closing, contextmanager

from django.db import connections
from django.db.utils import ConnectionHandler

SERVER = {
    name: connections.settings["default"][name] for name in ("ENGINE", "HOST", "USER", "NAME")
}
VENDOR = SERVER["ENGINE"].rpartition(".")[2]


@contextmanager
def scratch_database(folder, label, copy_of=None):
    """Yields its entry for DATABASES."""
    if VENDOR == "sqlite3":
        path = folder / f"{label}.sqlite3"
        if copy_of:
            shutil.copy(copy_of["NAME"], path)
        yield SERVER | {"NAME": str(path)}
        return
    name = f"test_idemmail_{os.getpid()}_{label}"
    with closing(ConnectionHandler({"default": dict(SERVER)})["default"]) as connection:
        cursor = connection.cursor()
        if VENDOR == "postgresql":
            template = copy_of["NAME"] if copy_of else "template1"
            cursor.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        else:
            cursor.execute(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        try:
            if copy_of and VENDOR == "mysql":
                _copy_tables(cursor, copy_of["NAME"], name)
            yield SERVER | {"NAME": name}
        finally:
            cursor.execute(f"DROP DATABASE {name}")


def _copy_tables(cursor, source, target):
    cursor.execute(f"USE {target}")
    cursor.execute("SET foreign_key_checks = 0")
    cursor.execute(f"SHOW TABLES FROM {source}")
    for (table,) in cursor.fetchall():
        cursor.execute(f"SHOW CREATE TABLE {source}.{table}")
        cursor.execute(cursor.fetchone()[1])
        cursor.execute(f"INSERT INTO {table} SELECT * FROM {source}.{table}")
