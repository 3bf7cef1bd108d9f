"""Runs the steps that standard input lists, and prints what each returned, in JSON."""

import json
import os
import sys
import time

import django
import time_machine
from django.core.management import call_command

import django_idemmail


def manage(command):
    call_command(command, verbosity=0)


def main():
    assert django_idemmail.__file__.startswith(os.environ["PYTHONPATH"])
    django.setup()
    from tests.upgrade.project import reading, sending

    steps = vars(sending) | vars(reading) | {"manage": manage}
    with time_machine.travel(time.time() + float(os.environ["SECONDS_AHEAD"])):
        results = {name: steps[name](*arguments) for name, *arguments in json.load(sys.stdin)}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
