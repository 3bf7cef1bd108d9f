"""BLOCK_LIST, checked when an email is accepted and again when it leaves the queue."""

from django_idemmail.conf import config
from django_idemmail.exceptions import RecipientBlocked


def check(mailboxes: list[str]) -> None:
    if not (blocked := config().block_list):
        return
    for mailbox in mailboxes:
        labels = mailbox.lower().rpartition("@")[2].split(".")
        domains = (".".join(labels[start:]) for start in range(len(labels)))
        if mailbox.lower() in blocked or not blocked.isdisjoint(domains):
            raise RecipientBlocked(f"The email was not sent: {mailbox} is on BLOCK_LIST.")
