"""The retry policy, for every transport."""

import random
import time

from django_idemmail.conf import Retry
from django_idemmail.transports.attempt import Envelope, Outcome, Verdict

LONGEST_RETRY_AFTER = 60
# Longer than another process keeps an SMTP connection, idle or not.
LONGEST_BUSY_WAIT = 12
_jitter = random.SystemRandom()  # Neither a caller's seed nor a fork puts processes in step.


class Retries:
    """The run of attempts to hand one envelope to one service."""

    def __init__(self, envelope: Envelope, policy: Retry, *, takes_keys: bool) -> None:
        self.envelope = envelope
        self.policy = policy
        self.takes_keys = takes_keys
        self.made = 0
        self.accepted = False
        """For at least one recipient."""
        self.in_doubt = False
        self._busy_since: float | None = None

    def record(self, outcome: Outcome) -> float | None:
        """Take in an outcome. Return the seconds until the next attempt, or None for no more."""
        if outcome.verdict is Verdict.BUSY:
            self._busy_since = self._busy_since or time.monotonic()
            waited = time.monotonic() - self._busy_since
            return _jitter.uniform(0.1, 0.4) if waited < LONGEST_BUSY_WAIT else None
        self.made += 1
        if outcome.verdict is Verdict.ACCEPTED:
            self.accepted, self.in_doubt = True, False
            self.envelope.recipients = outcome.refused_for_now
        elif outcome.verdict is Verdict.AMBIGUOUS:
            self.in_doubt = True

        if self.made > self.policy.retries or not self.worth_repeating(outcome):
            return None
        if outcome.retry_after is not None:
            return outcome.retry_after if outcome.retry_after <= LONGEST_RETRY_AFTER else None
        ceiling = self.policy.base_delay * 2 ** min(self.made - 1, 64)
        return _jitter.uniform(0, min(self.policy.max_delay, ceiling))

    def worth_repeating(self, outcome: Outcome) -> bool:
        """Whether another attempt may help and cannot duplicate."""
        if outcome.verdict is Verdict.ACCEPTED:
            return bool(self.envelope.recipients)
        if outcome.verdict is Verdict.AMBIGUOUS:
            return self.takes_keys
        return outcome.verdict in (Verdict.DEFERRED, Verdict.UNREACHABLE) and not outcome.timed_out
