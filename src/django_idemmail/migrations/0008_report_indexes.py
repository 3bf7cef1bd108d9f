from django.db import migrations

import django_idemmail.models.fields
from django_idemmail.migrations._operations import AddIndexWithoutLock


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_idemmail", "0007_reports_and_suppressions")]

    operations = [
        AddIndexWithoutLock(
            model_name="email",
            index=django_idemmail.models.fields.TextIndex(
                fields=["provider_id"], name="idemmail_email_provider_id"
            ),
        ),
        AddIndexWithoutLock(
            model_name="email",
            index=django_idemmail.models.fields.FilledIndex(
                fields=["delivery", "created_at"], name="idemmail_email_delivery"
            ),
        ),
    ]
