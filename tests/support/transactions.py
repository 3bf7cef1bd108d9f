from contextlib import contextmanager

from django.db import transaction


@contextmanager
def autocommit_off():
    """What the block does not commit is rolled back."""
    transaction.set_autocommit(False)
    try:
        yield
        assert not transaction.get_autocommit()
    finally:
        transaction.rollback()
        transaction.set_autocommit(True)
