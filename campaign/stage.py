"""One round: a door, its services and a journal, from the first fault until all is at rest."""

import itertools
import random
import time
from contextlib import ExitStack
from functools import partial
from multiprocessing import RawValue

from django.db.models import Q
from django.test import override_settings

from campaign import webhooks
from campaign.journal import Journal
from campaign.plan import Call, Letter
from campaign.processes import Children, manage
from campaign.services.events import LATEST_EVENT
from campaign.services.launch import launch
from campaign.services.script import LATE, Controls, Script
from campaign.site import CONNECTIONS, DAY
from django_idemmail.models import Email, Priority, Status
from tests.support.processes import wait_until

_LONGEST_BACKOFF = 3600
_RECOVERY_PASSES = 6
_numbers = itertools.count(1)


class Stage(ExitStack):
    def __init__(self, site, door, name):
        super().__init__()
        self.site, self.door, self.name = site, door, name
        self.random = random.Random(f"{site.plan.seed} {name}")
        self.connections = CONNECTIONS if door.batches else 1
        self.controls = RawValue(Controls)
        self.calls = []
        self.single_use = set()
        """Names of calls that must not be made again."""
        self.left_by_the_release = set()
        """Ids of the emails that it left in doubt."""
        self.prefix = f"round{next(_numbers)}-"
        self._keys = itertools.cycle(self.random.sample(door.keys, len(door.keys)))

    def __enter__(self):
        super().__enter__()
        site = self.site
        self.journal, self.children = Journal(site.folder / self.prefix), Children()
        self.callback(self.journal.close)
        self.callback(self.children.end_all)
        site.clock.advance(3 * DAY)  # What earlier rounds left is now the purge's to remove.
        receiver = self.enter_context(webhooks.listen()) if site.setup.events else None
        self.services = [
            launch(name, self._script(name), self.children, receiver and receiver.server_port)
            for name in site.setup.services
        ]
        self.enter_context(override_settings(**self.mail_settings()))
        if receiver:
            self.children.fork(partial(webhooks.serve, receiver, self.journal, self._new_random()))
        return self

    def _new_random(self):
        return random.Random(self.random.random())

    def _script(self, service):
        primary = service == self.site.setup.services[0]
        return Script(self.controls, self.journal, self._new_random(), self.connections, primary)

    def mail_settings(self, timeout=60):
        return self.site.mail_settings(self.services, delivery=self.door.delivery, timeout=timeout)

    @property
    def letters(self):
        return [letter for call in self.calls for letter in call.letters]

    @property
    def emails(self):
        return Email.objects.filter(subject__startswith=self.prefix)

    def new_call(self, batch_size, *, rollbacks=False, late=False, priority=None):
        letters = tuple(
            self._new_letter(f"{self.prefix}{len(self.calls)}-{position}{LATE * late}", priority)
            for position in range(batch_size if self.door.batches else 1)
        )
        keyed = next(self._keys)
        rolls_back = rollbacks and self.door.transactional and self.random.random() < 0.3
        commits = not rolls_back or keyed.guessed or self.random.random() < 0.5
        self.calls.append(Call(letters, keyed, rolls_back, commits))
        return self.calls[-1]

    def _new_letter(self, name, priority):
        """Its addresses are its own, so that it shows if it goes under another's envelope."""
        count = self.random.choice([1, 1, 1, 3]) if self.door.several_recipients else 1
        recipients = tuple(f"{one}.{name}@example.com" for one in ("ann", "bob", "eve")[:count])
        if self.site.setup.pace:
            priority = priority or self.random.choice(Priority.values)
        return Letter(name, recipients, priority)

    def sender(self, calls):
        return partial(self.door.perform, calls, self.journal)

    def send_and_deliver(self, calls):
        self.sender(calls)()
        if self.door.needs_worker:
            self.deliver()

    def deliver(self):
        if not self.site.plan.plain_django:
            manage("deliver_emails")

    def outstanding(self):
        settled = self.journal.calls("accepted") | self.single_use
        return [call for call in self.calls if call.commits and call.name not in settled]

    def unfinished(self):
        on_its_way = Q(due_at__isnull=False) | Q(status__in=[Status.HELD, Status.SENDING])
        return list(self.emails.filter(on_its_way).defer("content"))

    def retry(self, calls):
        """The application and the worker, side by side."""
        self.children.run(*([self.sender(calls)] if calls else []), self.deliver)

    def let_locks_lapse(self):
        if self.site.setup.real_lapses:
            time.sleep(self.site.lock_timeout + 0.05)
        else:
            self.site.clock.advance(self.site.lock_timeout + 1)

    def conclude(self):
        """With the faults over, retries and the worker must bring everything to rest."""
        self.controls.stormy = self.controls.primary_down = False
        if self.site.setup.real_lapses:
            self._sit_out_locks()
        # Most accepted calls are left alone: a repeat would make up for an email that was lost.
        repeatable = [call for call in self.calls if call.name not in self.single_use]
        repeats = [call for call in repeatable if self.random.random() < 0.15]
        for _ in range(_RECOVERY_PASSES):
            self.site.clock.advance(_LONGEST_BACKOFF + 1)
            self.retry([*self.outstanding(), *repeats])
            repeats = []
            if not self.outstanding() and not self.unfinished():
                break
        self.site.clock.advance(LATEST_EVENT)
        wait_until(lambda: not self.controls.events_due, timeout=300)

    def _sit_out_locks(self):
        """So that the moved clock has only back-off left to skip."""
        self.let_locks_lapse()
        self.children.run(self.deliver)
        for letter in self.emails.filter(status=Status.SENDING).values_list("subject", flat=True):
            self.journal.write("outlived its lock", letter=letter)
