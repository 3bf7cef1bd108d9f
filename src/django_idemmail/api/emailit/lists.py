"""What each list under /v2 can be filtered and sorted by."""

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce

from django_idemmail.api import statuses
from django_idemmail.api.emailit.listing import Listing
from django_idemmail.api.matching import Choice, Id, Mailbox, Recipient, Sender, Text, Time
from django_idemmail.models import ApiKey, Audience, Contact, Domain, Scope
from django_idemmail.models.domain import unicode_domain

_ALL, _NONE = Q(pk__isnull=False), Q(pk__in=[])


class _SendingDomain(Id):
    """History holds no reference to a domain, so this goes by the sender's address."""

    conditions = ("exact", "not_exact")

    def __init__(self, domains: QuerySet[Domain]) -> None:
        super().__init__("pk", Domain.id_prefix)
        self._domains = domains

    @property
    def ordering(self) -> None:
        return None

    def compared(self, condition: str, value: str) -> Q:
        if not (domain := self._domains.filter(super().compared(condition, value)).first()):
            raise ValueError("This workspace has no such domain.")
        sender, names = Sender("from_email"), {domain.name, unicode_domain(domain.name)}
        return Q(*(sender.having("ends_with", f"@{name}") for name in names), _connector=Q.OR)


class _Membership(Id):
    conditions = ("exact", "not_exact")

    @property
    def ordering(self) -> None:
        return None

    def compared(self, condition: str, value: str) -> Q:
        members = Contact.audiences.through.objects.filter(contact_id=OuterRef("pk"))
        return Q(Exists(members.filter(super().compared(condition, value))))


_TIMES = {"created_at": Time("created_at"), "updated_at": Time("updated_at")}


def emails(domains: QuerySet[Domain]) -> Listing:
    """For a workspace that has these domains."""
    return Listing(
        {
            "to": Recipient(),
            "from": Sender("from_email"),
            "subject": Text("subject"),
            "status": Choice(statuses.EMAILIT),
            "type": Choice({"outbound": _ALL, "inbound": _NONE}),
            "api_key_id": Id("api_key_id", ApiKey.id_prefix),
            "sending_domain_id": _SendingDomain(domains),
            "scheduled_at": Time("scheduled_at"),
            **_TIMES,
        },
        searched=("to", "from", "subject"),
        shorthands={
            "rcpt_to": "to.contains",
            "mail_from": "from.contains",
            "subject": "subject.contains",
            "date_from": "created_at.gte",
            "date_to": "created_at.lte",
            **{
                key: f"{key}.exact" for key in ("status", "type", "api_key_id", "sending_domain_id")
            },
        },
        page_size=25,
        aliases={"updated_at": Coalesce("finished_at", "created_at")},
    )


NAMED = Listing({"name": Text("name"), **_TIMES}, searched=("name",))
TEMPLATES = Listing(
    {
        **{key: Text(key) for key in ("name", "alias", "subject")},
        "from": Sender("from_email"),
        "editor": Choice({"html": _ALL, "tiptap": _NONE, "dragit": _NONE}),
        **_TIMES,
    },
    searched=("name", "alias"),
    shorthands={
        "filter[name]": "name.contains",
        "filter[alias]": "alias.exact",
        "filter[editor]": "editor.exact",
    },
    page_size=25,
)
API_KEYS = Listing(
    {
        **NAMED.filters,
        "scope": Choice({scope: Q(scope=scope) for scope in Scope.values}),
        "sending_domain_id": Id("sending_domain_id", Domain.id_prefix),
        "last_used_at": Time("last_used_at"),
    },
    searched=("name",),
)
CONTACTS = Listing(
    {
        "email": Mailbox("email"),
        "first_name": Text("first_name"),
        "last_name": Text("last_name"),
        "unsubscribed": Choice({"true": Q(unsubscribed=True), "false": Q(unsubscribed=False)}),
        "audience_id": _Membership("audience_id", Audience.id_prefix),
        **_TIMES,
    },
    searched=("email", "first_name", "last_name"),
    shorthands={key: f"{key}.exact" for key in ("unsubscribed", "audience_id")},
)
SUPPRESSIONS = Listing(
    {
        "email": Mailbox("address"),
        **{key: Text(key) for key in ("type", "reason")},
        "keep_until": Time("keep_until"),
        **_TIMES,
    },
    searched=("email", "reason"),
    shorthands={"type": "type.exact"},
)
