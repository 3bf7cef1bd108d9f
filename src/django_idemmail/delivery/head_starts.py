"""Jobs that set out before their turn: during their claim, or behind another on one connection."""

from django_idemmail import signals
from django_idemmail.delivery.gates import Gates
from django_idemmail.delivery.job import Job
from django_idemmail.exceptions import is_interruption
from django_idemmail.models import Email
from django_idemmail.transports.attempt import Attempt, HeadStart


class HeadStarts:
    """A job stays as it is until the runner takes its head start."""

    def __init__(self, gates: Gates) -> None:
        self._gates = gates
        self._given: dict[Job, HeadStart] = {}

    def give(self, job: Job) -> None:
        if head_start := self.set_out(job):
            self._given[job] = head_start

    def take(self, job: Job) -> HeadStart | None:
        return self._given.pop(job, None)

    def call_off(self) -> None:
        while self._given:
            self._given.popitem()[1].abandon()

    def set_out(self, job: Job, behind: Attempt | None = None) -> HeadStart | None:
        """Only if nothing is known that would stop it or make it wait."""
        supports = job.services and job.service.supports
        if not (supports and supports.head_starts and supports.threads):
            return None
        if not self._gates.are_open(job):
            return None
        try:
            transport = self._gates.transport(job.service)
            transport.prepare(job.envelope)
        except Exception as error:
            if is_interruption(error):
                raise
            return None  # It meets the same in its turn.
        return transport.head_start(job.envelope, behind)


def may_be_followed(job: Job, attempt: Attempt) -> bool:
    # A receiver may send mail, and need the connection at a server that allows no more.
    heard = signals.email_sent.has_listeners(Email)
    return attempt.takes_a_follower and not (job.service.pace or heard)
