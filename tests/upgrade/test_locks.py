"""Web processes of the release go on sending during `migrate`, and lock tables in either order."""

import re

import pytest
from django.db import connection
from django.db.migrations.loader import MigrationLoader

APP = "django_idemmail"


@pytest.mark.django_db(transaction=True)
def test_no_migration_locks_two_tables_of_the_release():
    if connection.vendor != "postgresql":
        pytest.skip("only PostgreSQL holds a table's lock until the migration's end")
    loader = MigrationLoader(connection)
    first, *later = loader.graph.forwards_plan(*loader.graph.leaf_nodes(APP))
    released = {model._meta.db_table for model in loader.project_state(first).apps.get_models()}
    locked = {}
    for migration in (loader.graph.nodes[node] for node in later):
        if migration.atomic:
            sql = "\n".join(loader.collect_sql([(migration, False)]))
            locked[migration.name] = released & set(re.findall(r'"(\w+)"', sql))
    assert any(locked.values())
    assert {name: tables for name, tables in locked.items() if len(tables) > 1} == {}
