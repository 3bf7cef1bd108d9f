"""From a request's fields to an outgoing email, by way of a Django message."""

import mimetypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from email import message_from_bytes
from email.message import MIMEPart
from email.utils import format_datetime
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from django.core.mail import EmailMultiAlternatives
from django.db.models import Q
from django.utils.functional import cached_property

from django_idemmail import clock, templating
from django_idemmail.accept.outgoing import Outgoing
from django_idemmail.api import wire
from django_idemmail.api.authentication import Caller
from django_idemmail.api.errors import ApiError, Cause, unfillable
from django_idemmail.api.wire import LARGEST_MESSAGE
from django_idemmail.database import Database, sql
from django_idemmail.delivery import unsubscribed
from django_idemmail.delivery.services import Route, current_route, our_mailers
from django_idemmail.message import address_lists
from django_idemmail.message.addresses import mailbox
from django_idemmail.message.capture import capture
from django_idemmail.message.content import Attachment as StoredAttachment
from django_idemmail.message.content import Mime
from django_idemmail.message.read import bare_type
from django_idemmail.models import Contact, Domain, Template
from django_idemmail.models.domain import canonical_domain
from django_idemmail.models.fields import storable

MOST_ATTACHMENTS = 100
_EMAIL = "message/rfc822"
# A row without an id says that there are contacts.
_DOMAINS_AND_CONTACTS = f"""
    SELECT id, name FROM {Domain._meta.db_table} WHERE workspace_id = %s
    UNION ALL SELECT NULL, NULL
    FROM (SELECT 1 FROM {Contact._meta.db_table} WHERE workspace_id = %s LIMIT 1) first_contact
"""


@dataclass(frozen=True, slots=True, repr=False)
class Attachment:
    filename: str
    content: bytes
    content_type: str = ""
    content_id: str = ""

    def stored(self) -> StoredAttachment | Mime:
        """As a message's content holds it."""
        guessed, compression = mimetypes.guess_type(self.filename)
        given = self.content_type or (not compression and guessed) or "application/octet-stream"
        if bare_type(given) == _EMAIL:  # As a part with parameters it would go in base64.
            given = _EMAIL
        # Django would re-encode text and drop parameters.
        if not (given.lower().startswith("text/") or ";" in given or self.content_id):
            return StoredAttachment(self.filename, self.content, given.lower())
        try:
            return Mime.of(self._part(given).as_bytes())
        except Exception as error:  # The header parser fails in many ways.
            problem = f"attachments: {self.filename!r} has an unusable name, type or id: {error}"
            raise ApiError(Cause.INVALID, problem) from error

    def _part(self, content_type: str) -> MIMEPart:
        part = MIMEPart()
        header = part.policy.header_factory("Content-Type", content_type)  # type: ignore[attr-defined]
        charset = {"charset": "utf-8"} if header.maintype == "text" else {}
        given: tuple[Any, ...] = (self.content, header.maintype, header.subtype)
        if content_type == _EMAIL:
            given = (message_from_bytes(self.content),)
        part.set_content(
            *given,
            disposition="inline" if self.content_id else "attachment",
            filename=self.filename,
            cid=f"<{self.content_id.strip('<>')}>" if self.content_id else None,
            params=charset | dict(header.params),
        )
        return part


def message_of(
    subject: str, text: str, html: str, attachments: Sequence[Attachment] = (), **fields: Any
) -> tuple[EmailMultiAlternatives, list[StoredAttachment | Mime]]:
    """A message and, apart from it, its attachments. `fields` are Django's."""
    size = len(text.encode()) + len(html.encode()) + sum(len(one.content) for one in attachments)
    if size > LARGEST_MESSAGE:
        raise ApiError(Cause.TOO_LARGE, f"A message may have 40 MB; this one has {size} bytes.")
    message = EmailMultiAlternatives(subject, text or html, **fields)
    message.encoding = "utf-8"
    if text and html:
        message.attach_alternative(html, "text/html")
    elif html:
        message.content_subtype = "html"
    return message, [attachment.stored() for attachment in attachments]


def date_header(moment: datetime) -> str:
    return format_datetime(moment.astimezone(UTC))


class _Holdings(NamedTuple):
    domains: dict[UUID | None, str]
    has_contacts: bool


class Composer:
    """Works for one API key, and looks each thing up once, however long the batch."""

    def __init__(self, db: Database, caller: Caller, source: str) -> None:
        self._db, self._caller, self._source = db, caller, source
        self._templates: dict[str, Template | None] = {}
        self._room = LARGEST_MESSAGE

    def template(self, name: str) -> Template:
        """By its id, in either protocol's form, or by its alias."""
        if name not in self._templates:
            pk = wire.uuid_in(name, "tem", "tpl")
            named = Q(alias=storable(name)) | (Q(pk=pk) if pk else Q())
            owned = self._db.rows(Template).filter(workspace_id=self._caller.workspace.pk)
            self._templates[name] = owned.filter(named).first()
        if template := self._templates[name]:
            return template
        raise ApiError(Cause.NO_TEMPLATE, f"This workspace has no template {name[:200]!r}.")

    def fill(self, parts: Mapping[str, str], variables: Mapping[str, Any]) -> templating.Filled:
        """A batch's messages share one limit, as a small request can ask for any amount of text."""
        try:
            filled = templating.fill(parts, variables, room=self._room)
        except templating.TemplateError as error:
            raise unfillable(error) from None
        self._room -= len(filled.html) + len(filled.text)
        most = address_lists.MOST_ADDRESSES
        for name, cause in (("to", Cause.INVALID_RECIPIENT), ("reply_to", Cause.UNRENDERABLE)):
            if len(getattr(filled, name)) > most:
                raise ApiError(cause, f"{name}: A field may have {most} addresses.")
        return filled

    def check_service(self, name: str) -> None:
        if not self._route.called(name):
            known = ", ".join(f"'svc_{service.name}'" for service in self._route.services)
            raise ApiError(Cause.NO_SERVICE, f"service_id: Leave it out, or use one of {known}.")

    def outgoing(
        self,
        message: EmailMultiAlternatives,
        attachments: list[StoredAttachment | Mime],
        *,
        when: datetime | None = None,
        through: Sequence[str] = (),
        **columns: Any,
    ) -> Outgoing:
        domain = self.check_sender(message.from_email)
        when = when if when and clock.since(when) < 0 else None
        content = capture(message)
        content.attachments, content.through = attachments, list(through)
        content.message_id = f"<{uuid4().hex}@{domain}>"
        if when:
            content.date = date_header(when)
        columns.update(workspace_id=self._caller.workspace.pk, api_key_id=self._caller.key_id)
        outgoing = Outgoing(content, self._route.through(through), source=self._source, **columns)
        outgoing.queue(when)
        return outgoing

    def check_sender(self, sender: str) -> str:
        """Return its domain, if this key may send from there."""
        try:
            domain = canonical_domain(mailbox(sender).rpartition("@")[2])
        except ValueError as error:
            raise ApiError(Cause.INVALID, f"from: {error}") from None
        domains = self._holdings.domains
        tied_to = domains.get(self._caller.sending_domain_id)
        if tied_to and domain != tied_to:
            raise ApiError(Cause.FORBIDDEN, f"This API key may send only from {tied_to}.")
        if domains and domain not in domains.values():
            raise ApiError(Cause.FOREIGN_DOMAIN, f"{domain} is not a domain of this workspace.")
        return domain

    def unsubscribed_among(self, mailboxes: Sequence[str]) -> set[str]:
        if not (mailboxes and self._holdings.has_contacts):
            return set()
        return unsubscribed.among(self._db, self._caller.workspace.pk, mailboxes)

    @cached_property
    def _route(self) -> Route:
        return current_route(our_mailers()[0])

    @cached_property
    def _holdings(self) -> _Holdings:
        db = self._db
        statement = sql.Statement(_DOMAINS_AND_CONTACTS, [self._caller.workspace.pk] * 2)
        rows = db.read(lambda: sql.fetch(db.connection, statement))
        domains = {Domain._meta.pk.to_python(pk): name for pk, name in rows if pk}
        return _Holdings(domains, has_contacts=len(rows) > len(domains))
