"""What every engine's tasks do. Each run ends after the content window."""

import time

from django.contrib.auth.models import Group
from django.core.mail import send_mail

CONTENT_WINDOW = 0.05


def mail(subject):
    send_mail(subject, "Thank you.", None, [f"{subject.lower()}@example.com"])
    time.sleep(2 * CONTENT_WINDOW)


def runs(name):
    return Group.objects.filter(name__startswith=f"{name} #").count()


def _count_run(name):
    Group.objects.create(name=f"{name} #{runs(name)}")


def steady(subject):
    mail(subject)
    _count_run(subject)


def flaky(subject):
    """Every other run fails after its mail has gone."""
    steady(subject)
    if runs(subject) % 2:
        raise ConnectionError("Try again.")
