"""The query string of a list: each parameter filters, sorts or pages it, or is refused."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Q, QuerySet
from django.http import QueryDict
from rest_framework import serializers

from django_idemmail.api import fields
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.matching import Filter

MOST_FILTERS = 20
_DIRECTIONS = ["asc", "desc"]


class PageQuery(fields.Body):
    page = serializers.IntegerField(min_value=1, max_value=1_000_000, required=False)
    limit = serializers.IntegerField(min_value=1, max_value=100, required=False)
    per_page = serializers.IntegerField(
        min_value=1, max_value=100, required=False, help_text="Another name for `limit`."
    )
    search = fields.Line(required=False)
    match = fields.OneOf(
        ["all", "or"], required=False, help_text="How `field.condition` filters combine."
    )
    sort = fields.Line(required=False, help_text="A field.")
    order = fields.Line(required=False, help_text="`asc`, `desc` or a field.")
    direction = fields.OneOf(_DIRECTIONS, required=False)


@dataclass(frozen=True)
class Listing:
    filters: Mapping[str, Filter]
    searched: tuple[str, ...]
    shorthands: Mapping[str, str] = field(default_factory=dict)
    """Parameters that stand for a `field.condition`, whatever `match` says."""
    page_size: int = 10
    aliases: Mapping[str, Any] = field(default_factory=dict)
    """Expressions for the fields that have no column."""

    def select(self, rows: QuerySet[Any], params: QueryDict) -> tuple[QuerySet[Any], int, int]:
        """The rows that are asked for, in order, and the number and size of the page."""
        asked = [
            (name, value) for name, values in params.lists() if "." in name for value in values
        ]
        if len(asked) > MOST_FILTERS:
            raise ApiError(Cause.INVALID, f"A list takes {MOST_FILTERS} filters.")
        rows = rows.alias(**self.aliases)
        given = fields.single_values(params, skipping={name for name, _ in asked})
        for name, meaning in self.shorthands.items():
            if name in given:
                rows = rows.filter(self._condition(name, meaning, given.pop(name)))
        query = fields.validated(PageQuery, given)
        conditions = [self._condition(name, name, value) for name, value in asked]
        rows = rows.filter(Q(*conditions, _connector=Q.OR if query.get("match") == "or" else Q.AND))
        if text := query.get("search", "").strip():
            found = [self._condition("search", f"{key}.contains", text) for key in self.searched]
            rows = rows.filter(Q(*found, _connector=Q.OR))
        size = fields.either(query, "limit", "per_page") or self.page_size
        return self._ordered(rows, query), query.get("page", 1), size

    def _filter(self, parameter: str, key: str) -> Filter:
        if key not in self.filters:
            problem = f"This list has the fields {', '.join(self.filters)}."
            raise ApiError(Cause.INVALID, f"{parameter[:100]}: {problem}")
        return self.filters[key]

    def _condition(self, parameter: str, meaning: str, value: str) -> Q:
        key, _, condition = meaning.rpartition(".")
        return self._filter(parameter, key).asked_for(parameter, condition, value)

    def _ordered(self, rows: QuerySet[Any], query: dict[str, Any]) -> QuerySet[Any]:
        # Emailit documents both `sort=name&order=asc` and `order=name&direction=asc`.
        if query.get("order", "desc") in _DIRECTIONS:
            parameter, key = "sort", query.get("sort")
            direction = fields.either(query, "order", "direction") or "desc"
        else:
            parameter, key = "order", fields.either(query, "order", "sort")
            direction = query.get("direction", "asc")
        if (ordering := self._filter(parameter, key or "created_at").ordering) is None:
            raise ApiError(Cause.INVALID, f"{parameter}: A list cannot be sorted by {key}.")
        rows = rows.order_by(ordering, "pk")
        return rows if direction == "asc" else rows.reverse()
