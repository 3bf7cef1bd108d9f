from typing import Any

from django.core.paginator import Paginator
from django.db.models import Count, Max, Q, QuerySet, Value
from django.utils.functional import cached_property

COUNT_AHEAD = 10_000
_QUICKLY_READ = 30_000


class CappedPaginator(Paginator):
    """Stops counting some way past the current page, since counting millions is slow."""

    def __init__(self, rows: Any, per_page: int, current_page: int) -> None:
        super().__init__(rows, per_page)
        self._rows = rows
        self._cap = (current_page - 1) * per_page + COUNT_AHEAD

    @cached_property
    def _counted(self) -> int:
        # No column, so that any index will do, and the rows themselves are not read.
        ones = self._rows.order_by().values(one=Value(1))[: self._cap + 1]
        return ones.aggregate(count=Count("one"))["count"]

    @cached_property
    def count(self) -> int:
        return min(self._counted, self._cap)

    @property
    def capped(self) -> bool:
        return self._counted > self._cap


def up_to_the_latest(matches: QuerySet[Any], created_at: Any) -> Q:
    """A redundant condition, for a filter whose index does not give emails in order.

    A database fills a page by walking back from the newest email, which is slow if all that match
    are old, as those of one newsletter are.
    """
    if matches[_QUICKLY_READ:].exists():
        return Q()
    latest = matches.annotate(at=created_at)[:_QUICKLY_READ].aggregate(latest=Max("at"))["latest"]
    return Q(created_at__lte=latest) if latest else Q()
