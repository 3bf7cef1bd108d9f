from django.db import migrations

import django_idemmail.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("django_idemmail", "0005_admin_indexes"),
    ]

    operations = [
        migrations.AddField(
            model_name="email",
            name="next_task_at",
            field=django_idemmail.models.fields.DeadlineField(
                blank=True, editable=False, null=True
            ),
        ),
    ]
