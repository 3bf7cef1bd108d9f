"""The purge honours a project's references to history."""

import time
from io import StringIO

import pytest
import time_machine
from django.apps import apps
from django.core.management import call_command

from django_idemmail.models import Email
from tests.support.mail import send

pytestmark = pytest.mark.host


# A first batch of two has nothing that may go.
@pytest.mark.parametrize("batch_size", [2, 5000])
def test_the_purge_honours_on_delete(site, batch_size):
    def scenario(batch_size):
        call_command("migrate", verbosity=0)  # First, as the shop's tables refer to ours.
        call_command("migrate", run_syncdb=True, verbosity=0)
        order, line, invoice = (apps.get_model("shop", n) for n in ("Order", "Line", "Invoice"))
        for name in ("protect", "restrict", "set_null", "cascade"):
            line.objects.create(order=order.objects.create(**{f"{name}_id": send(name).id}))
        invoice.objects.create(order=order.objects.create(cascade_id=send("invoiced").id))
        order.objects.create().reminders.add(send("reminder").id)
        send("unreferenced")
        with time_machine.travel(time.time() + 40 * 24 * 3600):
            call_command("purge_idempotency_keys", batch_size=batch_size, stdout=StringIO())
        return {
            "emails": sorted(Email.objects.values_list("subject", flat=True)),
            "orders": order.objects.count(),
            "lines": line.objects.count(),
            "references": order.objects.exclude(set_null=None).count(),
            "reminders": order.reminders.through.objects.count(),
        }

    site.use_empty_database()
    site.settings["INSTALLED_APPS"] = [
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "django_idemmail",
        "tests.host.project.shop",
    ]
    assert site.run(scenario, batch_size) == {
        "emails": ["invoiced", "protect", "restrict"],
        "orders": 5,
        "lines": 3,
        "references": 0,
        "reminders": 0,
    }
