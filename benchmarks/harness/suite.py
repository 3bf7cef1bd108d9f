"""The process that runs one suite."""

import platform
import sys
from contextlib import contextmanager
from importlib import import_module

import django
from django.core.management import call_command
from django.db import connection, connections


@contextmanager
def scratch_database():
    if connection.vendor == "sqlite":  # Its file goes with the scratch folder.
        yield
        return
    name = connection.settings_dict["NAME"]
    postgresql = connection.vendor == "postgresql"
    with connection._nodb_cursor() as cursor:
        cursor.execute(f"CREATE DATABASE {name} {'' if postgresql else 'CHARACTER SET utf8mb4'}")
    try:
        yield
    finally:
        connections.close_all()
        with connection._nodb_cursor() as cursor:
            cursor.execute(f"DROP DATABASE {name} {'WITH (FORCE)' if postgresql else ''}")


def main(name, *flags):
    django.setup()
    with scratch_database():
        call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=True)
        version = ".".join(map(str, connection.get_database_version()))
        print(
            f"Python {platform.python_version()}, Django {django.__version__}, "
            f"{connection.display_name} {version}{', quick sizes' if flags else ''}"
        )
        import_module(f"benchmarks.{name}").run(quick="--quick" in flags)


if __name__ == "__main__":
    main(*sys.argv[1:])
