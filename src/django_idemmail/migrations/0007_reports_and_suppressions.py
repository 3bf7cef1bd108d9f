import django.db.models.deletion
from django.db import migrations, models

import django_idemmail.clock
import django_idemmail.models.fields
from django_idemmail.migrations._operations import AddFieldWithoutCopy


class Migration(migrations.Migration):
    dependencies = [
        ("django_idemmail", "0006_email_next_task_at"),
    ]

    operations = [
        migrations.CreateModel(
            name="FurtherProviderId",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("provider_id", models.TextField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Report",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("recipient", models.CharField(max_length=255, verbose_name="recipient")),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("delivered", "Delivered"),
                            ("deferred", "Deferred"),
                            ("bounced", "Bounced"),
                            ("complained", "Complained"),
                        ],
                        max_length=10,
                        verbose_name="outcome",
                    ),
                ),
                (
                    "at",
                    django_idemmail.models.fields.DeadlineField(
                        blank=True, null=True, verbose_name="time"
                    ),
                ),
                ("reason", models.TextField(blank=True, verbose_name="reason")),
                ("permanent", models.BooleanField(default=False, verbose_name="permanent")),
                ("reporter", models.CharField(blank=True, max_length=100, verbose_name="reporter")),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django_idemmail.clock.now, verbose_name="received"
                    ),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Suppression",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=django_idemmail.models.fields.new_id,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django_idemmail.clock.now, editable=False, verbose_name="created"
                    ),
                ),
                ("updated_at", models.DateTimeField(auto_now=True, verbose_name="updated")),
                ("scope", models.CharField(blank=True, default="*", editable=False, max_length=20)),
                ("address", models.CharField(max_length=255, verbose_name="email address")),
                ("type", models.CharField(default="recipient", max_length=50, verbose_name="type")),
                ("reason", models.TextField(blank=True, max_length=1000, verbose_name="reason")),
                (
                    "keep_until",
                    django_idemmail.models.fields.DeadlineField(
                        blank=True, help_text="Empty for good.", null=True, verbose_name="until"
                    ),
                ),
            ],
            options={
                "verbose_name": "suppressed address",
                "verbose_name_plural": "suppressed addresses",
            },
        ),
        AddFieldWithoutCopy(
            model_name="email",
            name="delivery",
            field=models.CharField(
                blank=True,
                choices=[
                    ("delivered", "Delivered"),
                    ("deferred", "Deferred"),
                    ("bounced", "Bounced"),
                    ("complained", "Complained"),
                ],
                db_default="",
                default="",
                max_length=10,
                verbose_name="delivery",
            ),
        ),
        migrations.AddField(
            model_name="email",
            name="early_reports",
            field=models.JSONField(blank=True, editable=False, null=True),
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
            model_name="furtherproviderid",
            name="email",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="further_provider_ids",
                to="django_idemmail.email",
            ),
        ),
        migrations.AddField(
            model_name="report",
            name="email",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="reports",
                to="django_idemmail.email",
            ),
        ),
        migrations.AddIndex(
            model_name="furtherproviderid",
            index=models.Index(fields=["email"], name="idemmail_providerid_email"),
        ),
        migrations.AddIndex(
            model_name="furtherproviderid",
            index=django_idemmail.models.fields.TextIndex(
                fields=["provider_id"], name="idemmail_providerid_value"
            ),
        ),
        migrations.AddIndex(
            model_name="report",
            index=models.Index(fields=["email"], name="idemmail_report_email"),
        ),
        migrations.AddIndex(
            model_name="suppression",
            index=models.Index(fields=["created_at"], name="idemmail_suppression_created"),
        ),
        migrations.AddConstraint(
            model_name="suppression",
            constraint=models.UniqueConstraint(
                fields=("address", "scope"), name="idemmail_suppression_once"
            ),
        ),
    ]
