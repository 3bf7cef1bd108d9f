"""Which keys a message gets. Stored keys depend on this: any change is a breaking one."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from email.utils import parseaddr
from typing import Any, Self
from uuid import UUID

from django.conf import settings
from django.core.mail import EmailMessage

from django_idemmail.conf import config
from django_idemmail.keys.explicit import explicit_key, opted_out
from django_idemmail.keys.fingerprint import Fingerprint, digest
from django_idemmail.keys.metadata import as_text, stable_metadata
from django_idemmail.keys.running_task import current_task_id
from django_idemmail.keys.scope import current_block
from django_idemmail.keys.visitor import current_visitor
from django_idemmail.message.addresses import fold_domain
from django_idemmail.message.content import Content
from django_idemmail.models import KeyKind
from django_idemmail.models.fields import storable

_LABEL_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class Key:
    digest: UUID
    kind: str
    label: str
    """For people: the key itself, or what it was derived from."""
    workspace_id: int | None = None
    visitor: str = ""
    """Only for a content key: who caused the email, if anyone in particular did."""

    @classmethod
    def of(cls, kind: str, label: str, workspace_id: int | None, *material: Any) -> Self:
        # MariaDB refuses a UUID whose version bits make no sense.
        identity = UUID(digest(str(kind), workspace_id, *material), version=5)
        return cls(identity, kind, storable(label[:_LABEL_LENGTH]), workspace_id)

    @classmethod
    def explicit(cls, text: str, workspace_id: int | None) -> Self:
        return cls.of(KeyKind.EXPLICIT, text, workspace_id, text)


@dataclass(frozen=True, slots=True)
class Naming:
    """What the caller said about a message's identity."""

    key: str | None = None
    metadata: dict[str, Any] | None = None
    opted_out: bool = False

    @property
    def named(self) -> bool:
        return bool(self.key or self.metadata)


def read_naming(message: EmailMessage, content: Content) -> Naming:
    if opted_out(message):
        return Naming(opted_out=True)
    if key := explicit_key(message):
        return Naming(key=key)
    metadata: dict[str, Any] = {}
    if (block := current_block.get()) and not _only_to_admins(content):
        metadata |= block.metadata
    if (own := getattr(message, "idempotency_metadata", None)) is not None:
        metadata |= stable_metadata(own)
    if not metadata and (key_function := config().key_function):
        found = key_function(message)
        if found is False:
            return Naming(opted_out=True)
        if found is not None and found != "":
            metadata = stable_metadata(found if isinstance(found, Mapping) else {"key": found})
    return Naming(metadata=metadata or None)


def derive_keys(
    naming: Naming, content: Content, prints: Fingerprint, account: str, workspace_id: int | None
) -> list[Key]:
    """The keys to claim, the one to show first. None at all means: always send."""
    if naming.key:
        return [Key.explicit(naming.key, workspace_id)]
    if naming.metadata:
        material = (naming.metadata, fold_domain(content.sender()), prints.envelope)
        return [Key.of(KeyKind.METADATA, as_text(naming.metadata), workspace_id, *material)]
    # A guess may hold back only an exact repeat, which takes seeing the whole message.
    if naming.opted_out or content.sealed or not content.complete:
        return []
    keys = []
    if task_id := current_task_id():
        keys.append(Key.of(KeyKind.TASK, task_id, workspace_id, task_id, account, prints.content))
    if config().content_window:
        # A visitor has a key of their own, and shares one with senders who match anyone.
        visitor = current_visitor()
        for whose in ([visitor], []) if visitor else ([],):
            key = Key.of(KeyKind.CONTENT, "", workspace_id, account, prints.content, *whose)
            keys.append(replace(key, visitor=visitor) if visitor else key)
    return keys


def _only_to_admins(content: Content) -> bool:
    admins = {
        parseaddr(str(admin[1] if isinstance(admin, list | tuple) else admin))[1].lower()
        for admin in settings.ADMINS
    }
    return all(mailbox.lower() in admins for mailbox in content.mailboxes())
