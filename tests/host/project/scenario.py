"""Runs a test's function in a process of its own, and prints its result as JSON."""

import faulthandler
import json
import os
import signal
import sys
from importlib import import_module

import django

from tests import settings as project_settings

if __name__ == "__main__":
    module, name, source, arguments, deadline = json.loads(sys.argv[1])
    os.setpgrp()  # So that the test can end whatever this forks.
    faulthandler.register(signal.SIGALRM, chain=True)  # A hang shows where it is.
    signal.alarm(deadline)
    if getattr(project_settings, "MAILERS", ()) is None:  # A project that has not moved to it.
        del project_settings.MAILERS
    django.setup()
    names = vars(import_module(module))
    exec(compile(source, f"<{module}.{name}>", "exec"), names)
    print(json.dumps(names[name](*arguments)), flush=True)
