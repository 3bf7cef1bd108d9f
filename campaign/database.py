"""A site's scratch database, and the way that it is reached."""

from contextlib import ExitStack, contextmanager
from unittest import mock

from django.db import connection

from campaign.processes import disconnect
from campaign.setups import Link

_REPEATABLE_READ = {
    # Django's option is for transactions. The server's default reaches lone statements too.
    "postgresql": {
        "isolation_level": 3,
        "options": r"-c default_transaction_isolation=repeatable\ read",
    },
    "mysql": {"isolation_level": "repeatable read"},
}


@contextmanager
def scratch_database(link):
    with ExitStack() as stack:
        stack.callback(_drop, connection.settings_dict["NAME"])
        connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
        disconnect()
        stack.enter_context(mock.patch.dict(connection.settings_dict, _settings(link, stack)))
        stack.callback(disconnect)
        yield


def _settings(link, stack):
    match link:
        case Link.PGBOUNCER:
            from tests.support.pgbouncer import pgbouncer

            return {"PORT": stack.enter_context(pgbouncer(pool_size=6))}
        case Link.POOL:
            return {"CONN_MAX_AGE": 0, "OPTIONS": {"pool": {"min_size": 1, "max_size": 3}}}
        case Link.REPEATABLE_READ:
            return {"OPTIONS": _REPEATABLE_READ[connection.vendor]}
    return {}


def _drop(original_name):
    # Django drops whichever database the connection names, even if it never made the scratch one.
    if connection.settings_dict["NAME"] != original_name:
        connection.creation.destroy_test_db(original_name, verbosity=0)
