"""Templates: `{{name}}`, `{{order.total}}`, `{{name|"default"}}` and `{{#if a}}…{{else}}…{{/if}}`.

A value is only ever text: it is escaped in HTML, and cannot add a header or a recipient.
"""

from django_idemmail.templating.errors import (
    InvalidAddress,
    InvalidVariable,
    TemplateError,
    TooLong,
)
from django_idemmail.templating.filling import PARTS, Filled, check, fill
from django_idemmail.templating.syntax import unsupported_syntax, variables_in

__all__ = [
    "PARTS",
    "Filled",
    "InvalidAddress",
    "InvalidVariable",
    "TemplateError",
    "TooLong",
    "check",
    "fill",
    "unsupported_syntax",
    "variables_in",
]
