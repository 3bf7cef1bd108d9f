from django.db import migrations, models


class Migration(migrations.Migration):
    # One table for each migration: locking a second could deadlock with a send.
    dependencies = [
        ("django_idemmail", "0010_controls_indexes"),
    ]

    operations = [
        migrations.AddField(
            model_name="idempotencykey",
            name="envelope_hash",
            field=models.CharField(editable=False, max_length=32, null=True),
        ),
        migrations.AddField(
            model_name="idempotencykey",
            name="outcome",
            field=models.CharField(editable=False, max_length=9, null=True),
        ),
    ]
