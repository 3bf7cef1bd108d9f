"""A second connection, for records that must survive a rollback on the first."""

import os
from typing import Any

from django.db import connections


def alias_for(primary: Any) -> str:
    """The alias, in this thread, of the companion of the connection `primary`."""
    # The process id keeps a forked child off its parent's socket.
    pid = os.getpid()
    alias = f"{primary.alias}:idemmail:{pid}"
    if getattr(primary, "_idemmail_companion", None) != alias:
        # Not from the pool: each caller would hold one connection while it waits for another.
        options = {k: v for k, v in primary.settings_dict["OPTIONS"].items() if k != "pool"}
        settings = {**primary.settings_dict, "OPTIONS": options, "AUTOCOMMIT": True}
        companion = connections[alias] = type(primary)(settings, alias)
        close_primary = primary.close

        # Django closes only the connections in DATABASES, and has no signal for it. Following the
        # primary honours CONN_MAX_AGE, and leaves nothing open when a test database is dropped.
        def close_both() -> None:
            close_primary()
            if os.getpid() == pid:
                companion.close()

        companion.inc_thread_sharing()  # The primary's own check has run by then.
        primary.close = close_both
        primary._idemmail_companion = alias
    return alias
