from io import StringIO

from django.core.management import call_command
from django.db import connection

ANN, BOB, CY = "ann@example.com", "bob@example.com", "cy@example.com"


def erase(address=ANN, *options):
    call_command("erase_recipient", address, "--no-input", *options, stdout=(out := StringIO()))
    return out.getvalue()


def every_cell():
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names(cursor):
            cursor.execute(f"SELECT * FROM {connection.ops.quote_name(table)}")
            columns = [column[0] for column in cursor.description]
            for row in cursor.fetchall():
                for column, value in zip(columns, row, strict=True):
                    text = str(bytes(value) if isinstance(value, memoryview) else value)
                    yield f"{table.removeprefix('django_idemmail_')}.{column}", text


def places(*texts):
    """The columns, of any table, that have one of the texts."""
    texts = texts or (ANN, "ann%40example.com")
    return {place for place, cell in every_cell() if any(t.lower() in cell.lower() for t in texts)}
