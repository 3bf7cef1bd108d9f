import pytest
from django.db import connection

from campaign.faults.proxy import DatabaseProxy


@pytest.fixture
def cut(transactional_db, server_database, monkeypatch):
    """Cut the database connection once, at the first statement that holds some text.

    With `committed`, the cut comes later: its commit goes through, and only the answer is lost.
    """
    connection.close()
    proxy = DatabaseProxy(connection)
    connection.ensure_connection()
    awaited, at_commit = {}, []
    commit = connection.commit

    def watch_statement(execute, sql, *rest):
        for text in [text for text in awaited if text in sql]:
            options = awaited.pop(text)
            if options["executed"] and connection.in_atomic_block:
                at_commit.append(options)
            else:
                proxy.cut_next_request(**options)
        return execute(sql, *rest)

    def watch_commit():
        if at_commit:
            proxy.cut_next_request(**at_commit.pop())
        commit()

    def arrange(text, *, committed=False, stays_down=False):
        awaited[text] = {"executed": committed, "refusals": 1000 if stays_down else 0}
        return proxy

    monkeypatch.setattr(connection, "commit", watch_commit)
    with connection.execute_wrapper(watch_statement):
        yield arrange
    connection.close()
    proxy.close()
    assert not awaited, "The statement never came."
