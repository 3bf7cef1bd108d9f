"""The released code fills a database. Then it and today's code each carry on with a copy."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from example_project.smtp_server import DROP, SMTPServer
from tests.support.processes import ROOT
from tests.support.release import unpack_release
from tests.upgrade.databases import scratch_database

ALWAYS = float("inf")
HOUR = 3600
# Mail whose key must hold, in whatever state the upgrade finds it.
KEPT_KEYS = [
    f"{state}{kind}"
    for state in ("sent", "unknown", "partly", "deferred", "queued", "held")
    for kind in ("", "-sealed")
]
# A repeat of these has to wait until a worker has looked at them.
UNSETTLED_KEYS = ["unclaimed", "unclaimed-sealed", "sending", "sending-sealed"]


@dataclass
class Site:
    source: Path
    database: dict
    smtp: SMTPServer

    def run(self, *steps, ahead=0, status=0):
        """Run the steps in a new process. Returns their results, and the mail that arrived."""
        self.smtp.received.clear()
        environment = os.environ | {
            "PYTHONPATH": str(self.source),
            "DJANGO_SETTINGS_MODULE": "tests.upgrade.project.settings",
            "DATABASE": json.dumps(self.database),
            "SMTP_PORT": str(self.smtp.port),
            "SECONDS_AHEAD": str(ahead),
        }
        command = [sys.executable, "-m", "tests.upgrade.project"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as self.process:
            try:
                printed, errors = self.process.communicate(json.dumps(steps).encode(), timeout=300)
            finally:
                self.process.kill()
        assert self.process.returncode == status, errors.decode()
        return SimpleNamespace(**json.loads(printed or "{}"), mail=list(self.smtp.received))


def fill(site):
    smtp = site.smtp
    secrets = site.run(["manage", "migrate"], ["set_up"]).set_up
    for step in ("die_in_send", "die_in_worker"):
        smtp.fail("DOT", keep=True, before=lambda: site.process.kill())
        site.run([step], status=-signal.SIGKILL)
    smtp.fail("DOT", "554 spam", matching="Subject: failed", times=ALWAYS)
    smtp.fail("DOT", "451 try later", matching="Subject: deferred", times=ALWAYS)
    smtp.fail("RCPT", "452 mailbox full", matching="full@", times=ALWAYS)
    smtp.lose_reply(matching="Subject: unknown", times=ALWAYS)
    stored = site.run(
        ["use_every_kind_of_key"],
        ["make_requests", secrets],
        ["leave_mail_in_every_state", secrets],
    )
    smtp.fail("CONNECT", DROP, times=ALWAYS)
    stored.history = site.run(["send_during_an_outage"], ["history", secrets]).history
    smtp.recover()
    stored.secrets = secrets
    return stored


def carry_on(site, secrets):
    purge, deliver = ["manage", "purge_idempotency_keys"], ["manage", "deliver_emails"]
    at_once = site.run(
        ["manage", "migrate"],
        purge,
        ["try_api_keys", secrets],
        ["read_in_api", secrets],
        ["read_in_admin", secrets],
        ["use_every_kind_of_key"],
        ["reuse_a_key_for_another_email"],
        ["make_requests", secrets],
        ["send_again", KEPT_KEYS],
    )
    # Mail that is passed over while the service is being probed waits for up to an hour more.
    first_pass = site.run(deliver, ahead=2 * HOUR)
    later = site.run(
        deliver, ["send_again", KEPT_KEYS + UNSETTLED_KEYS], ["history", secrets], ahead=4 * HOUR
    )
    later.mail += first_pass.mail
    resent = site.run(purge, ["resend", secrets], deliver, ahead=5 * HOUR)
    return SimpleNamespace(at_once=at_once, later=later, resent=resent)


@pytest.fixture(scope="package")
def runs(tmp_path_factory, django_db_blocker):
    folder = tmp_path_factory.mktemp("upgrade")
    with django_db_blocker.unblock(), ExitStack() as stack:
        smtp = stack.enter_context(SMTPServer())
        database = stack.enter_context(scratch_database(folder, "released"))
        released = Site(unpack_release(folder), database, smtp)
        stored = fill(released)
        copy = stack.enter_context(scratch_database(folder, "upgraded", copy_of=database))
        return SimpleNamespace(
            stored=stored,
            old=carry_on(released, stored.secrets),
            new=carry_on(Site(ROOT / "src", copy, smtp), stored.secrets),
        )
