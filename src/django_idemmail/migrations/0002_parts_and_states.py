import django.db.models.deletion
from django.db import migrations, models

import django_idemmail.clock
import django_idemmail.models.fields
from django_idemmail.migrations._operations import AddCheckWithoutScan


def compress_pieces_with_lz4(apps, schema_editor):  # type: ignore[no-untyped-def]
    """PostgreSQL's default method takes longer over an attachment than the rest of the insert."""
    if schema_editor.connection.vendor != "postgresql":
        return
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(
            "SELECT 1 FROM pg_settings "
            "WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
        )
        if cursor.fetchone():
            cursor.execute("ALTER TABLE django_idemmail_partpiece ALTER data SET COMPRESSION lz4")


class Migration(migrations.Migration):
    dependencies = [
        ("django_idemmail", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Part",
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
                ("digest", models.CharField(max_length=64)),
                ("used_at", models.DateTimeField(default=django_idemmail.clock.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PartPiece",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("position", models.PositiveIntegerField()),
                ("data", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="PartUse",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("owner", models.UUIDField()),
                ("position", models.PositiveIntegerField()),
            ],
            options={
                "default_permissions": (),
            },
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
                    ("canceled", "Canceled"),
                    ("released", "Released"),
                ],
                max_length=12,
                verbose_name="kind",
            ),
        ),
        AddCheckWithoutScan(
            model_name="email",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("due_at__isnull", False),
                        ("status__in", ["queued", "scheduled", "sending"]),
                    ),
                    ("status__in", ["held", "sent"]),
                    models.Q(
                        ("due_at__isnull", True), ("status__in", ["failed", "unknown", "canceled"])
                    ),
                    _connector="OR",
                ),
                name="idemmail_email_state",
            ),
        ),
        AddCheckWithoutScan(
            model_name="email",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("doubted_at__isnull", True),
                    ("status__in", ["queued", "sending", "sent", "unknown"]),
                    _connector="OR",
                ),
                name="idemmail_email_doubt",
            ),
        ),
        AddCheckWithoutScan(
            model_name="email",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("unclaimed_keys__isnull", True),
                    ("status__in", ["queued", "scheduled"]),
                    _connector="OR",
                ),
                name="idemmail_email_unclaimed",
            ),
        ),
        migrations.AddIndex(
            model_name="part",
            index=models.Index(fields=["digest"], name="idemmail_part_digest"),
        ),
        migrations.AddField(
            model_name="partpiece",
            name="part",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="django_idemmail.part",
            ),
        ),
        migrations.AddField(
            model_name="partuse",
            name="part",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="django_idemmail.part",
            ),
        ),
        migrations.AddIndex(
            model_name="partpiece",
            index=models.Index(fields=["part"], name="idemmail_piece_part"),
        ),
        migrations.AddIndex(
            model_name="partuse",
            index=models.Index(fields=["owner"], name="idemmail_use_owner"),
        ),
        migrations.AddIndex(
            model_name="partuse",
            index=models.Index(fields=["part"], name="idemmail_use_part"),
        ),
        migrations.RunPython(compress_pieces_with_lz4, migrations.RunPython.noop),
    ]
