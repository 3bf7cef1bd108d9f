from django.db import migrations, models

import django_idemmail.models.fields
from django_idemmail.migrations._operations import AddIndexWithoutLock


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_idemmail", "0009_controls")]

    operations = [
        AddIndexWithoutLock(
            model_name="email",
            index=django_idemmail.models.fields.QueueIndex(
                fields=["priority", "due_at"], name="idemmail_email_queue"
            ),
        ),
        AddIndexWithoutLock(
            model_name="email",
            index=django_idemmail.models.fields.SparseIndex(
                fields=["about"], name="idemmail_email_about"
            ),
        ),
        AddIndexWithoutLock(
            model_name="email",
            index=models.Index(
                fields=["key_kind", "workspace", "differing_repeats", "priority"],
                name="idemmail_email_filters",
            ),
        ),
    ]
