"""Once the faults are over, nothing is left on its way."""

from campaign.tally import STUCK
from django_idemmail.models import IdempotencyKey


def check(stage, tally):
    for call in stage.outstanding():
        tally.violate(STUCK, f"{call.name} is still refused")
    for email in stage.unfinished():
        tally.violate(STUCK, f"{email.subject} is still {email.status}")
    for entry in stage.journal.entries("outlived its lock"):
        tally.violate(STUCK, f"{entry['letter']} was still sending after its lock")
    for key in IdempotencyKey.objects.filter(
        expires_at=None, email__subject__startswith=stage.prefix
    ):
        tally.violate(STUCK, f"the key {key} will never expire")
