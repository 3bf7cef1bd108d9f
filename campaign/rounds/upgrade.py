"""The changelog's upgrade steps, in the middle of a storm."""

from functools import partial

from django.core.management import call_command

from campaign import release
from campaign.rounds.storm import storm, wave
from django_idemmail.models import Status
from tests.support.processes import wait_until

_CALLS_DURING, _CALLS_AFTER = 20, 6


def upgrade(stage, emails):
    children, journal = stage.children, stage.journal
    start_released = partial(release.start, stage)
    call_command("migrate", "django_idemmail", "zero", verbosity=0)
    children.wait(start_released(partial(call_command, "migrate", verbosity=0)))

    # The second wave's locks are still held at the upgrade. Its workers stop as it ends.
    stage.controls.stormy = True
    wave(stage, max(emails // 4, 40), start_released)
    stage.let_locks_lapse()
    wave(stage, max(emails // 4, 40), start_released)

    # A web process of the release goes on sending, and at last races one of today's.
    during = [stage.new_call(2, rollbacks=True) for _ in range(_CALLS_DURING)]
    after = [stage.new_call(2, rollbacks=True) for _ in range(_CALLS_AFTER)]
    old_web = start_released(partial(release.keep_sending, stage.door, during, after, journal))
    wait_until(lambda: journal.entries("web is up"))
    children.run(partial(_migrate, journal))
    stage.controls.stormy = False  # So that all doubt until now is the release's.
    journal.write("restarting")
    children.wait(children.fork(stage.sender(after)), old_web)
    doubtful = stage.emails.filter(status__in=[Status.SENDING, Status.UNKNOWN])
    stage.left_by_the_release.update(doubtful.values_list("pk", flat=True))

    storm(stage, max(emails // 2, 1))


def _migrate(journal):
    journal.write("migrating")
    call_command("migrate", verbosity=0)
    journal.fault("migration under load")
