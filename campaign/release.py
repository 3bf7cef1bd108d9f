"""Runs work under the released code. Nothing here may import what only today's code has."""

import os
import pickle
import sys
import time
from functools import cache
from pathlib import Path
from tempfile import mkstemp

import django
from django.conf import settings

from campaign.setups import Sight

_BETWEEN_CALLS = 0.08


def start(stage, work):
    """Like `stage.children.fork(work)`."""
    site = stage.site
    descriptor, path = mkstemp(dir=site.folder)
    with open(descriptor, "wb") as orders:
        pickle.dump((site.settings | stage.mail_settings(), site.clock), orders)
        pickle.dump(work, orders)  # It can be read only once Django is set up.
    command = [sys.executable, "-m", __name__, path]
    environment = os.environ | {"PYTHONPATH": str(_source(site.folder))}
    return stage.children.fork(lambda: os.execve(sys.executable, command, environment))


@cache
def _source(folder):
    from tests.support.release import unpack_release

    return unpack_release(folder)


def keep_sending(door, during, after, journal):
    """Some calls during the migration, and the others once today's code is starting."""
    journal.write("web is up")
    _await(journal, "migrating")
    for call in during:
        if not journal.entries("restarting"):
            journal.saw(Sight.MIGRATING)
            time.sleep(_BETWEEN_CALLS)
        door.perform([call], journal)
    _await(journal, "restarting")
    door.perform(after, journal)


def _await(journal, event):
    from tests.support.processes import wait_until

    wait_until(lambda: journal.entries(event), timeout=300)


def main():
    with Path(sys.argv[1]).open("rb") as orders:
        project, _clock = pickle.load(orders)
        settings.configure(**project)
        django.setup()
        assert sys.modules["django_idemmail"].__file__.startswith(os.environ["PYTHONPATH"])
        work = pickle.load(orders)
    work()


if __name__ == "__main__":
    main()
