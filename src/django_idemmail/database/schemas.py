"""Which schema a connection writes to."""

import re
from typing import Any

from django_idemmail.database import tenants, transactions


def of(connection: Any) -> str | None:
    questions = {"postgresql": "SHOW search_path", "mysql": "SELECT DATABASE()"}
    if question := questions.get(connection.vendor):
        with transactions.begins_none(connection), connection.cursor() as cursor:
            cursor.execute(question)
            return cursor.fetchone()[0]
    return None


def twin_in_autocommit(caller: Any) -> Any:
    """A new connection to the same place. It is not from the pool, which may be empty."""
    options = {k: v for k, v in caller.settings_dict["OPTIONS"].items() if k != "pool"}
    settings = {**caller.settings_dict, "AUTOCOMMIT": True, "OPTIONS": options}
    twin = type(caller)(settings, caller.alias)
    if tenant := tenants.of(caller):
        twin.set_tenant(tenant)
    elif caller.connection is not None and (schema := of(caller)) != of(twin):
        twin.close()  # Among the settings, the schema outlives a lost connection.
        if caller.vendor == "mysql":
            settings["NAME"] = schema
        else:
            path = re.sub(r"[\\ ]", r"\\\g<0>", schema or "")
            options["options"] = f"{options.get('options', '')} -c search_path={path}"
    return twin
