from functools import cached_property
from typing import Any

from django.core.paginator import Paginator

COUNT_AHEAD = 10_000


class CappedPaginator(Paginator):
    """Stops counting some way past the current page, since counting millions is slow."""

    def __init__(self, rows: Any, per_page: int, current_page: int) -> None:
        super().__init__(rows, per_page)
        self._rows = rows
        self._cap = (current_page - 1) * per_page + COUNT_AHEAD

    @cached_property
    def _counted(self) -> int:
        # Indexes have this column, so the rows themselves are not read.
        return self._rows.order_by().values("created_at")[: self._cap + 1].count()

    @cached_property
    def count(self) -> int:
        return min(self._counted, self._cap)

    @property
    def capped(self) -> bool:
        return self._counted > self._cap
