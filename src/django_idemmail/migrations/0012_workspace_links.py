import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    # One table for each migration: locking a second could deadlock with a send.
    dependencies = [
        ("django_idemmail", "0011_key_outcomes"),
    ]

    operations = [
        migrations.AddField(
            model_name="workspace",
            name="last_submission",
            field=models.UUIDField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="suppression",
            name="workspace",
            field=models.ForeignKey(
                blank=True,
                help_text="Empty for all mail.",
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                to="django_idemmail.workspace",
                verbose_name="workspace",
            ),
        ),
    ]
