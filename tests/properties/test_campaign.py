"""The fault campaign's judge can tell a backend that keeps the promise from one that does not."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.processes import ROOT


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
@pytest.mark.parametrize(("backend", "passes"), [("idemmail", True), ("django", False)])
def test_only_a_backend_that_duplicates_fails(backend, passes):
    options = [
        "--quick",
        "--database",
        "sqlite",
        "--only",
        "backend, sweep of kill",
        "--backend",
        backend,
    ]
    run = subprocess.run(
        [sys.executable, "-m", "campaign", *options], cwd=ROOT, capture_output=True, text=True
    )
    assert run.returncode == (0 if passes else 1), run.stderr
    assert (re.search(r"duplicates +(\d+)", run.stdout)[1] == "0") == passes
