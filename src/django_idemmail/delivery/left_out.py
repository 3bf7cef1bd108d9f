"""Send an email without some of its recipients: suppressed ones, and unsubscribed contacts."""

from collections.abc import Mapping, Sequence

from django_idemmail.message.addresses import fold_domain, mailbox
from django_idemmail.models import Email
from django_idemmail.transports.attempt import Envelope


def is_ours(reply: Sequence[object]) -> bool:
    """Of a reply in `Email.refused`. No server was asked, so it has no code."""
    return reply[0] == ""


def leave_out(email: Email, envelope: Envelope, replies: Mapping[str, list[str]]) -> bool:
    """The stored content keeps them. False, with nothing changed, if nobody else is left."""
    if not (gone := [one for one in envelope.recipients if one in replies]):
        return True
    if gone == envelope.recipients:
        return False
    email.refused = (email.refused or {}) | {one: replies[one] for one in gone}
    folded, content = set(map(fold_domain, gone)), envelope.content

    def others(addresses: list[str]) -> list[str]:
        return [one for one in addresses if one and fold_domain(mailbox(one)) not in folded]

    # From the headers too, since an HTTP service takes its recipients from those.
    content.to, content.cc, content.bcc = map(others, (content.to, content.cc, content.bcc))
    content.recipients, envelope.recipients = map(others, (content.recipients, envelope.recipients))
    if not content.to:  # Most services need one.
        content.to, content.cc = content.cc, []
    if not content.to and len(content.bcc) == 1:  # There is nobody to hide it from.
        content.to, content.bcc = content.bcc, []
    envelope.content_changed()
    return True
