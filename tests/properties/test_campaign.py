"""The fault campaign's judge can tell a backend that keeps the promise from one that does not."""

import re
import shutil
import subprocess
import sys

import pytest

from campaign.judge.doubt import violation
from campaign.plan import Plan
from campaign.schedule import schedule
from campaign.setups import DATABASES, SETUPS
from campaign.tally import NEEDLESS_DOUBT, UNSETTLED, Means, Truth
from tests.support.processes import ROOT


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
@pytest.mark.parametrize(("backend", "passes"), [("idemmail", True), ("django", False)])
def test_only_a_backend_that_duplicates_fails(backend, passes):
    options = ["--quick", "--database", "sqlite", "--backend", backend]
    command = [
        sys.executable,
        "-m",
        "campaign",
        *options,
        "--only",
        "Plain SMTP, sqlite, backend, sweep of kill",
    ]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == (0 if passes else 1), run.stderr
    assert (re.search(r"duplicates +(\d+)", run.stdout)[1] == "0") == passes


@pytest.mark.parametrize(
    ("means", "truth", "over_smtp", "expected"),
    [
        (Means.NONE, Truth.TAKEN, True, None),
        (Means.NONE, Truth.UNWRITTEN, True, NEEDLESS_DOUBT),
        (Means.NONE, Truth.UNWRITTEN, False, None),
        (Means.KEYS, Truth.TAKEN, False, UNSETTLED),
        (Means.KEYS, Truth.DROPPED, False, UNSETTLED),
        (Means.KEYS, Truth.UNWRITTEN, False, UNSETTLED),
        (Means.KEYS, Truth.REJECTED, False, None),
        (Means.EVENTS, Truth.TAKEN, False, UNSETTLED),
        (Means.EVENTS, Truth.DROPPED, False, None),
    ],
)
def test_which_unknown_emails_fail_a_run(means, truth, over_smtp, expected):
    assert violation(means, truth, holds_back_last_byte=over_smtp) == expected


def every_series(*, quick):
    return schedule(Plan(1, DATABASES, 100_000, False, quick=quick, only=(), verbose=False))


def test_a_quick_run_has_every_kind_of_round_in_every_setup():
    def kinds(quick):
        return {
            (series.setup, one.play, one.arguments.get("blow"))
            for series in every_series(quick=quick)
            for one in series.rounds
            if series.database == series.setup.databases[0]
        }

    assert kinds(quick=True) == kinds(quick=False)
    assert {setup for setup, *_ in kinds(quick=True)} == set(SETUPS)


def test_the_storms_have_all_the_emails_that_were_asked_for():
    rounds = [one for series in every_series(quick=False) for one in series.rounds]
    assert sum(one.arguments.get("emails", 0) for one in rounds) >= 100_000
