from django_idemmail.models.email import Email, FurtherRecipient, Source, Status
from django_idemmail.models.event import Event
from django_idemmail.models.key import IdempotencyKey, KeyKind
from django_idemmail.models.outage import Outage
from django_idemmail.models.workspace import Workspace

__all__ = [
    "Email",
    "Event",
    "FurtherRecipient",
    "IdempotencyKey",
    "KeyKind",
    "Outage",
    "Source",
    "Status",
    "Workspace",
]
