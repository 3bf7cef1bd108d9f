"""django-tenants keeps the current tenant on a connection, and so for one thread and moment."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def of(connection: Any) -> Any:
    """None in any other project."""
    return connection.tenant if hasattr(connection, "set_tenant") else None


@contextmanager
def using(connection: Any, tenant: Any) -> Iterator[None]:
    if tenant is None or tenant is (before := of(connection)):
        yield
        return
    connection.set_tenant(tenant)
    try:
        yield
    finally:
        connection.set_tenant(before)
