"""The retry policy, for every transport."""

import random
import time

from django_idemmail.conf import Retry
from django_idemmail.transports.attempt import Envelope, Fault, Outcome, Verdict

LONGEST_RETRY_AFTER = 60
# Longer than another process keeps an SMTP connection, idle or not.
LONGEST_BUSY_WAIT = 12
_MOST_WAITS_FOR_LOAD = 8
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
        self.waited_in_vain = False
        """The service had no room, for as long as it was worth waiting."""
        self._busy_since: float | None = None
        self._waits_for_load: list[float] = []

    def record(self, outcome: Outcome) -> float | None:
        """Take in an outcome. Return the seconds until the next attempt, or None for no more."""
        if outcome.fault is Fault.RECIPIENT_LIMIT:
            return 0  # The transport asks for fewer next time.
        if outcome.fault is Fault.LOAD:
            return self._wait_for_load(outcome)
        if outcome.verdict is Verdict.BUSY:
            self._busy_since = self._busy_since or time.monotonic()
            waited = time.monotonic() - self._busy_since
            return _jitter.uniform(0.1, 0.4) if waited < LONGEST_BUSY_WAIT else None
        if outcome.verdict is Verdict.ACCEPTED:
            self._note_acceptance(outcome)
            if outcome.left_over:
                return 0
        elif outcome.verdict is Verdict.AMBIGUOUS:
            self.in_doubt = self.envelope.in_doubt = True

        self.made += 1
        if self.made > self.policy.retries or not self.worth_repeating(outcome):
            return None
        return self._delay(outcome, self.made - 1)

    def _note_acceptance(self, outcome: Outcome) -> None:
        envelope = self.envelope
        self.accepted, self.in_doubt, envelope.in_doubt = True, False, False
        self._busy_since, self._waits_for_load = None, []
        envelope.recipients = outcome.refused_for_now
        if self.takes_keys:  # After a crash, another process must arrive at the same portions.
            envelope.most_recipients = None

    def _wait_for_load(self, outcome: Outcome) -> float | None:
        """As many waits as there are retries, and more while they are short."""
        waits, retries = self._waits_for_load, self.policy.retries
        if not retries or (delay := self._delay(outcome, len(waits))) is None:
            return None
        waits.append(delay)
        short = len(waits) <= _MOST_WAITS_FOR_LOAD and sum(waits) <= LONGEST_BUSY_WAIT
        self.waited_in_vain = not short and len(waits) > retries
        return None if self.waited_in_vain else delay

    def _delay(self, outcome: Outcome, earlier_waits: int) -> float | None:
        if outcome.retry_after is not None:
            return outcome.retry_after if outcome.retry_after <= LONGEST_RETRY_AFTER else None
        ceiling = self.policy.base_delay * 2 ** min(earlier_waits, 64)
        return _jitter.uniform(0, min(self.policy.max_delay, ceiling))

    def worth_repeating(self, outcome: Outcome) -> bool:
        """Whether another attempt may help and cannot duplicate."""
        if outcome.verdict is Verdict.ACCEPTED:
            return bool(self.envelope.recipients)
        if outcome.verdict is Verdict.AMBIGUOUS:
            return self.takes_keys
        return outcome.verdict in (Verdict.DEFERRED, Verdict.UNREACHABLE) and not outcome.timed_out
