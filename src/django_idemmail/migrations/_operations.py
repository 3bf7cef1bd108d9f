"""Operations that spare a large history. Released migrations use them, so they must not change."""

from typing import Any

from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

_QUICKLY_COPIED = 50_000


class AddCheckWithoutScan(migrations.AddConstraint):
    """PostgreSQL checks only what is written from now on.

    The others must copy the table to add a check, so a large one goes without.
    """

    def database_forwards(
        self, app_label: str, editor: Any, from_state: Any, to_state: Any
    ) -> None:
        model, connection = to_state.apps.get_model(app_label, self.model_name), editor.connection
        if not self.allow_migrate_model(connection.alias, model):
            return
        if connection.vendor == "postgresql":
            editor.execute(f"{self.constraint.create_sql(model, editor)} NOT VALID", params=None)
        elif (
            editor.collect_sql
            or not model.objects.using(connection.alias)[_QUICKLY_COPIED:].exists()
        ):
            editor.add_constraint(model, self.constraint)

    def database_backwards(
        self, app_label: str, editor: Any, from_state: Any, to_state: Any
    ) -> None:
        table = from_state.apps.get_model(app_label, self.model_name)._meta.db_table
        with editor.connection.cursor() as cursor:
            if self.constraint.name in editor.connection.introspection.get_constraints(
                cursor, table
            ):
                super().database_backwards(app_label, editor, from_state, to_state)


def _concurrently(editor: Any) -> str:
    # A tenant's new schema may be migrated inside a transaction, where that is not possible.
    return "" if editor.connection.in_atomic_block else " CONCURRENTLY"


def build_index_concurrently(editor: Any, table: str, name: str, create: str) -> None:
    """On PostgreSQL, with writes going on. `create` is a CREATE INDEX statement."""
    how = _concurrently(editor)
    with editor.connection.cursor() as cursor:
        # A build that was interrupted leaves an index that is of no use.
        if name in editor.connection.introspection.get_constraints(cursor, table):
            editor.execute(f"DROP INDEX{how} {name}", params=None)
    editor.execute(create.replace("CREATE INDEX", f"CREATE INDEX{how}", 1), params=None)


class AddIndexWithoutLock(migrations.AddIndex):
    """For a migration with `atomic = False`. MySQL and MariaDB take no lock to begin with."""

    def database_forwards(
        self, app_label: str, editor: Any, from_state: Any, to_state: Any
    ) -> None:
        model, connection = to_state.apps.get_model(app_label, self.model_name), editor.connection
        if connection.vendor != "postgresql":
            super().database_forwards(app_label, editor, from_state, to_state)
        elif self.allow_migrate_model(connection.alias, model):
            create = str(self.index.create_sql(model, editor))
            build_index_concurrently(editor, model._meta.db_table, self.index.name, create)


class RemoveIndexWithoutLock(migrations.RemoveIndex):
    """For a migration with `atomic = False`."""

    def database_forwards(
        self, app_label: str, editor: Any, from_state: Any, to_state: Any
    ) -> None:
        model, connection = from_state.apps.get_model(app_label, self.model_name), editor.connection
        if connection.vendor != "postgresql":
            super().database_forwards(app_label, editor, from_state, to_state)
        elif self.allow_migrate_model(connection.alias, model):
            editor.execute(f"DROP INDEX{_concurrently(editor)} IF EXISTS {self.name}", params=None)


class AddFieldWithoutCopy(migrations.AddField):
    """For a column with a constant `db_default`, for which Django would copy a SQLite table."""

    def database_forwards(
        self, app_label: str, editor: Any, from_state: Any, to_state: Any
    ) -> None:
        model = to_state.apps.get_model(app_label, self.model_name)
        if self.allow_migrate_model(editor.connection.alias, model):
            BaseDatabaseSchemaEditor.add_field(editor, model, model._meta.get_field(self.name))
