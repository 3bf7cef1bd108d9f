"""One round: a door, a mail server and a journal, from the first fault to the verdict."""

import itertools
import random
from contextlib import ExitStack, suppress
from functools import partial
from io import StringIO

from django import db
from django.core.management import call_command

from campaign.faults import mail_server
from campaign.journal import Journal
from campaign.judge import judge, unfinished
from campaign.plan import Call, Letter
from campaign.processes import Children
from campaign.site import CONNECTIONS, DAY, LOCK_TIMEOUT

_LONGEST_BACKOFF = 3600
_RECOVERY_PASSES = 6
_numbers = itertools.count(1)


def manage(*arguments):
    with suppress(db.Error):  # Cron runs it again.
        call_command(*arguments, skip_checks=True, stdout=StringIO(), stderr=StringIO())


class Stage(ExitStack):
    def __init__(self, site, door, name):
        super().__init__()
        self.site, self.door, self.name = site, door, name
        self.random = random.Random(f"{site.plan.seed} {name}")
        self.connections = CONNECTIONS if door.batches else 1
        self.calls = []
        self.single_use = set()
        """Names of calls that must not be made again."""
        self.prefix = f"round{next(_numbers)}-"
        self._keys = itertools.cycle(self.random.sample(door.keys, len(door.keys)))

    def __enter__(self):
        super().__enter__()
        self.journal, self.children = Journal(), Children()
        self.callback(self.journal.close)
        self.callback(self.children.end_all)
        self.site.clock.advance(3 * DAY)  # What earlier rounds left is now the purge's to remove.
        weather = random.Random(self.random.random())
        self.smtp = mail_server.start(self.children, self.journal, weather, self.connections)
        self.enter_context(self.settings())
        return self

    def settings(self, **options):
        return self.site.sending_to(self.smtp.port, delivery=self.door.delivery, **options)

    def new_call(self, batch_size, *, rollbacks=False):
        letters = []
        for position in range(batch_size if self.door.batches else 1):
            count = self.random.choice([1, 1, 1, 3]) if self.door.several_recipients else 1
            recipients = tuple(f"{name}@example.com" for name in ("ann", "bob", "eve")[:count])
            letters.append(Letter(f"{self.prefix}{len(self.calls)}-{position}", recipients))
        keyed = next(self._keys)
        rolls_back = rollbacks and self.door.transactional and self.random.random() < 0.3
        commits = not rolls_back or keyed.guessed or self.random.random() < 0.5
        self.calls.append(Call(tuple(letters), keyed, rolls_back, commits))
        return self.calls[-1]

    def send(self, calls):
        self.door.perform(calls, self.journal)

    def send_and_deliver(self, calls):
        self.send(calls)
        if self.door.needs_worker:
            self.deliver()

    def deliver(self):
        if not self.site.plan.plain_django:
            manage("deliver_emails")

    def outstanding(self):
        settled = self.journal.calls("accepted") | self.single_use
        return [call for call in self.calls if call.commits and call.name not in settled]

    def retry(self, calls):
        """The application and the worker, side by side."""
        self.children.run(*([partial(self.send, calls)] if calls else []), self.deliver)

    def let_locks_lapse(self):
        self.site.clock.advance(LOCK_TIMEOUT + 1)

    def conclude(self):
        """With the faults over, retries and the worker must bring everything to rest."""
        self.smtp.stormy = False
        # Most accepted calls are left alone: a repeat would make up for an email that was lost.
        repeatable = [call for call in self.calls if call.name not in self.single_use]
        repeats = [call for call in repeatable if self.random.random() < 0.15]
        for _ in range(_RECOVERY_PASSES):
            self.site.clock.advance(_LONGEST_BACKOFF + 1)
            self.retry([*self.outstanding(), *repeats])
            repeats = []
            if not self.outstanding() and not unfinished(self.prefix):
                break
        return judge(self)
