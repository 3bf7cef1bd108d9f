"""List filters. None reads its choices from the history, which may be millions of rows."""

from collections import Counter
from datetime import date
from typing import Any

from django.contrib.admin import SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.db.models import F, Q, QuerySet
from django.http import HttpRequest
from django.utils.formats import date_format
from django.utils.translation import gettext_lazy as _

from django_idemmail import clock, monitoring
from django_idemmail.admin.paging import up_to_the_latest
from django_idemmail.admin.search import tagged
from django_idemmail.database import Database
from django_idemmail.models import Delivery, Email, KeyKind, Priority, Status, Tag, Workspace

Choices = list[tuple[str, Any]]
NONE = "none"
_WORKSPACES_LISTED = 50
_TAGS_READ, _TAGS_LISTED = 1000, 20


class Filter(SimpleListFilter):
    def condition(self, value: str) -> Q:
        """Raises KeyError or ValueError for a value that means nothing."""
        return Q(**{str(self.parameter_name): value})

    def has_output(self) -> bool:
        # Django ignores the value of a filter that it does not show.
        return len(self.lookup_choices) > 1 or bool(self.value())

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (value := self.value()):
            return queryset
        try:
            if not value.isprintable():
                raise ValueError(value)
            return queryset.filter(self.condition(value))
        except (KeyError, ValueError, OverflowError) as error:
            raise IncorrectLookupParameters(error) from error


class StatusFilter(Filter):
    title = _("status")
    parameter_name = "status"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return [*Status.choices, ("overdue", _("Overdue"))]

    def condition(self, value: str) -> Q:
        return monitoring.overdue() if value == "overdue" else Q(status=Status(value))


class DeliveryFilter(Filter):
    title = _("delivery")
    parameter_name = "delivery"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return list(Delivery.choices)

    def condition(self, value: str) -> Q:
        return Q(delivery=Delivery(value))


class TimeFilter(Filter):
    """The last hour, the last so many days, or one date."""

    title = _("time")
    parameter_name = "when"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        choices: Choices = [
            ("hour", _("Last hour")),
            ("1", _("Today")),
            ("7", _("Last 7 days")),
            ("30", _("Last 30 days")),
        ]
        try:
            day = date.fromisoformat(self.value() or "")
        except ValueError:
            return choices
        return [*choices, (day.isoformat(), date_format(day))]

    def condition(self, value: str) -> Q:
        if value == "hour":
            return Q(created_at__gte=clock.after(-clock.HOUR))
        if value.isdecimal() and 0 < int(value) < 1000:
            return Q(created_at__gte=monitoring.midnight(monitoring.last_days(int(value))[0]))
        if (day := date.fromisoformat(value)).year < 1970:
            raise ValueError(value)
        return monitoring.created_on(day)


class WorkspaceFilter(Filter):
    title = _("workspace")
    parameter_name = "workspace"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        workspaces = Database().rows(Workspace).order_by("name").values_list("pk", "name")
        listed = dict(workspaces[:_WORKSPACES_LISTED])
        if (chosen := self.value() or "").isdecimal() and len(chosen) < 19:
            listed.update(workspaces.filter(pk=int(chosen)))
        choices: Choices = [(str(pk), name) for pk, name in listed.items()]
        if model_admin.opts.get_field("workspace").null:
            choices.append((NONE, _("No workspace")))
        return choices

    def condition(self, value: str) -> Q:
        if value == NONE:
            return Q(workspace=None)
        if int(value).bit_length() > 63:  # SQLite would raise only once the query runs.
            raise ValueError(value)
        return Q(workspace=int(value))


class ServiceFilter(Filter):
    title = _("service")
    parameter_name = "service"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        names = [*monitoring.service_names(), *filter(None, [self.value()])]
        return [(name, name) for name in dict.fromkeys(names)]


class PriorityFilter(Filter):
    title = _("priority")
    parameter_name = "priority"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return list(Priority.choices)

    def condition(self, value: str) -> Q:
        chosen = Q(priority=Priority(value))
        return chosen & up_to_the_latest(Database().rows(Email).filter(chosen), F("created_at"))


class TagFilter(Filter):
    """Lists the commonest tags of recent mail. An email's page links to each of its own."""

    title = _("tag")
    parameter_name = "tag"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        recent = Database().rows(Tag).order_by("-pk").values_list("name", flat=True)[:_TAGS_READ]
        names = {name for name, _uses in Counter(recent).most_common(_TAGS_LISTED)}
        return [(name, name) for name in sorted(filter(None, {*names, self.value()}))]

    def has_output(self) -> bool:
        return bool(self.lookup_choices)

    def condition(self, value: str) -> Q:
        return tagged([value])


class AboutFilter(Filter):
    """Shown once a link has chosen an object."""

    title = _("object")
    parameter_name = "about"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return [(chosen, chosen)] if (chosen := self.value()) else []


class KindFilter(Filter):
    title = _("kind of key")
    parameter_name = "kind"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return list(KeyKind.choices)


class EmailKindFilter(KindFilter):
    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return [*KeyKind.choices, (NONE, _("No key"))]

    def condition(self, value: str) -> Q:
        return Q(key_kind="" if value == NONE else value)


class RepeatedFilter(Filter):
    title = _("repeats")
    parameter_name = "repeated"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Choices:
        return [
            ("yes", _("Was repeated")),
            ("differed", _("Repeated with other content")),
            ("no", _("Never repeated")),
        ]

    def condition(self, value: str) -> Q:
        repeated = Q(repeated_at__isnull=False)
        differed = Q(differing_repeats__gt=0)
        return {"yes": repeated, "differed": differed, "no": ~repeated}[value]
