from django_idemmail.models.api_key import ApiKey, Scope
from django_idemmail.models.contact import Audience, Contact
from django_idemmail.models.domain import Domain
from django_idemmail.models.email import (
    Delivery,
    Email,
    FurtherRecipient,
    Priority,
    Source,
    Status,
    Tag,
)
from django_idemmail.models.event import Event
from django_idemmail.models.key import IdempotencyKey, KeyKind
from django_idemmail.models.outage import Outage
from django_idemmail.models.overview import Overview
from django_idemmail.models.pace import Pace
from django_idemmail.models.part import Part, PartPiece, PartUse
from django_idemmail.models.report import FurtherProviderId, Report
from django_idemmail.models.suppression import Suppression
from django_idemmail.models.template import Template
from django_idemmail.models.workspace import Workspace

__all__ = [
    "ApiKey",
    "Audience",
    "Contact",
    "Delivery",
    "Domain",
    "Email",
    "Event",
    "FurtherProviderId",
    "FurtherRecipient",
    "IdempotencyKey",
    "KeyKind",
    "Outage",
    "Overview",
    "Pace",
    "Part",
    "PartPiece",
    "PartUse",
    "Priority",
    "Report",
    "Scope",
    "Source",
    "Status",
    "Suppression",
    "Tag",
    "Template",
    "Workspace",
]
