from django.db import migrations, models


def free_names_of_revoked_keys(apps, schema_editor):  # type: ignore[no-untyped-def]
    keys = apps.get_model("django_idemmail", "ApiKey").objects.using(schema_editor.connection.alias)
    keys.exclude(revoked_at=None).update(holds_name=None)


class Migration(migrations.Migration):
    dependencies = [
        ("django_idemmail", "0003_template_reply_to"),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="apikey",
            options={
                "ordering": [
                    models.OrderBy(models.F("holds_name"), descending=True, nulls_last=True),
                    "-id",
                ],
                "verbose_name": "API key",
                "verbose_name_plural": "API keys",
            },
        ),
        migrations.RemoveConstraint(
            model_name="apikey",
            name="idemmail_apikey_name",
        ),
        migrations.AddField(
            model_name="apikey",
            name="holds_name",
            field=models.BooleanField(default=True, editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="event",
            name="kind",
            field=models.CharField(
                choices=[
                    ("accepted", "Accepted by the service"),
                    ("deferred", "Refused for now"),
                    ("unreachable", "Service unreachable"),
                    ("denied", "Service denied access"),
                    ("rejected", "Rejected"),
                    ("blocked", "Stopped before sending"),
                    ("ambiguous", "No clear answer"),
                    ("failover", "Moved to the next service"),
                    ("held", "Held until the service is back"),
                    ("lapsed", "The sending process vanished"),
                    ("taken_over", "Taken over by a retry"),
                    ("resent", "Resent"),
                    ("marked_sent", "Marked as sent"),
                    ("not_sent", "Closed as not sent"),
                    ("canceled", "Canceled"),
                    ("released", "Released"),
                    ("key_released", "Key released"),
                    ("copied", "Copied"),
                    ("is_copy", "Made as a copy"),
                ],
                max_length=12,
                verbose_name="kind",
            ),
        ),
        migrations.AddConstraint(
            model_name="apikey",
            constraint=models.UniqueConstraint(
                fields=("workspace", "name", "holds_name"),
                name="idemmail_apikey_held_name",
                violation_error_message="An API key with this name already exists.",
            ),
        ),
        migrations.RunPython(free_names_of_revoked_keys, migrations.RunPython.noop),
    ]
