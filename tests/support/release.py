"""The released code, from git's history."""

import subprocess

from tests.support.processes import ROOT

RELEASE = "1d9027f"


def unpack_release(folder):
    """Returns the entry for PYTHONPATH."""
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder / "src"
