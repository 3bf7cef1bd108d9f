"""Stored emails, as both protocols show them."""

from email.utils import parseaddr

from django_idemmail.message.addresses import mailbox


def bare(addresses: list[str]) -> list[str]:
    return [_bare(address) for address in addresses]


def _bare(address: str) -> str:
    try:
        return mailbox(address)
    except ValueError:  # History also holds what the backend could not send.
        return parseaddr(address)[1]
