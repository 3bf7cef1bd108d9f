"""How values look in lists and forms."""

from datetime import datetime
from typing import Any

from django.contrib import admin
from django.utils.formats import date_format, get_format, number_format
from django.utils.html import format_html
from django.utils.timezone import is_aware, localtime
from django.utils.translation import gettext

from django_idemmail import clock
from django_idemmail.options import FOREVER


def badge(kind: str, label: object) -> str:
    return format_html('<span class="idem-badge idem-{}">{}</span>', kind, label)


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def number(value: int) -> str:
    return number_format(value, force_grouping=True)


def time_format() -> str:
    """The language's own format, and the zone: a customer may be in another."""
    return f"{get_format('DATETIME_FORMAT')} T"


def local_time(moment: datetime) -> str:
    return date_format(localtime(moment) if is_aware(moment) else moment, time_format())


def is_never(moment: datetime | None) -> bool:
    return moment is not None and -clock.since(moment) > FOREVER.total_seconds() / 2


def time_column(field: str, label: Any) -> Any:
    @admin.display(description=label, ordering=field)
    def column(model_admin: Any, row: Any) -> str:
        moment = getattr(row, field)
        if is_never(moment):
            return gettext("Never")
        return local_time(moment) if moment else model_admin.get_empty_value_display()

    return column
