import django.db.models.deletion
from django.db import migrations, models

import django_idemmail.models.fields
from django_idemmail.migrations._operations import AddFieldWithoutCopy


class Migration(migrations.Migration):
    dependencies = [
        ("django_idemmail", "0008_report_indexes"),
    ]

    operations = [
        migrations.CreateModel(
            name="Pace",
            fields=[
                ("service", models.CharField(max_length=160, primary_key=True, serialize=False)),
                ("next_turn", models.FloatField()),
                ("queue_turn", models.FloatField(default=0)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Tag",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="email",
            name="about",
            field=models.CharField(blank=True, max_length=255, null=True, verbose_name="about"),
        ),
        migrations.AddField(
            model_name="email",
            name="has_credentials",
            field=models.BooleanField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="email",
            name="key_ttl",
            field=models.FloatField(blank=True, editable=False, null=True),
        ),
        AddFieldWithoutCopy(
            model_name="email",
            name="priority",
            field=models.CharField(
                choices=[("high", "High"), ("normal", "Normal"), ("low", "Low")],
                db_default="normal",
                default="normal",
                max_length=6,
                verbose_name="priority",
            ),
        ),
        migrations.AddField(
            model_name="email",
            name="send_by",
            field=django_idemmail.models.fields.DeadlineField(
                blank=True, null=True, verbose_name="send by"
            ),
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
                    ("redirected", "Redirected"),
                    ("resent", "Resent"),
                    ("marked_sent", "Marked as sent"),
                    ("not_sent", "Closed as not sent"),
                    ("confirmed", "Confirmed by a report"),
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
        migrations.AddField(
            model_name="tag",
            name="email",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="tags",
                to="django_idemmail.email",
            ),
        ),
        migrations.AddIndex(
            model_name="tag",
            index=models.Index(fields=["email"], name="idemmail_tag_email"),
        ),
        migrations.AddIndex(
            model_name="tag",
            index=models.Index(fields=["name"], name="idemmail_tag_name"),
        ),
    ]
