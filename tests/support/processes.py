"""Real processes that share the test's database and mail settings."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from django.conf import settings
from django.db import connection

from tests.support.mail import HAS_MAILERS

ROOT = Path(__file__).parents[2]
_MAIL = ["MAILERS"] if HAS_MAILERS else ["EMAIL_BACKEND", "EMAIL_HOST", "EMAIL_PORT"]
_PREAMBLE = "import django; django.setup()\nfrom tests.support.mail import *\n"


def environment(**overrides):
    shared = {name: getattr(settings, name) for name in _MAIL}
    shared["IDEMMAIL"] = getattr(settings, "IDEMMAIL", {})
    shared["DATABASES"] = {"default": connection.settings_dict}
    return {
        **os.environ,
        "DJANGO_SETTINGS_MODULE": "tests.settings",
        "TEST_SETTINGS": json.dumps(shared | overrides),
    }


class Processes:
    """Starts Python processes, and ends those that are left."""

    def __init__(self):
        self.started = []

    def python(self, *arguments, **overrides):
        """Keyword arguments override Django settings."""
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=environment(**overrides),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.started.append(process)
        return process

    def script(self, code, **overrides):
        return self.python("-c", _PREAMBLE + textwrap.dedent(code), **overrides)

    def manage(self, *arguments, **overrides):
        return self.python("-m", "django", *arguments, **overrides)

    def race(self, code, count):
        """Run `code` in several processes from the same instant, and return what each printed."""
        gated = "print('ready', flush=True); input()\n" + textwrap.dedent(code)
        racers = [self.script(gated) for _ in range(count)]
        for racer in racers:
            assert racer.stdout.readline() == "ready\n"
        for racer in racers:
            print(file=racer.stdin, flush=True)
        return [output(racer) for racer in racers]

    def end_all(self):
        for process in self.started:
            if process.poll() is None:
                process.kill()
            process.wait()
            process.stdin.close()
            process.stdout.close()


def output(process):
    printed = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return printed.strip()


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return result
