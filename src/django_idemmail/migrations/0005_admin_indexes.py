from django.db import migrations, models

from django_idemmail.migrations._operations import AddIndexWithoutLock, build_index_concurrently

# For `admin.word_index`. Only finished mail, so that an email is indexed once. The short pending
# list keeps the send that has to empty it quick.
WORDS = """
    CREATE INDEX idemmail_email_words ON django_idemmail_email USING gin (
        to_tsvector('simple', translate(
            left(subject || ' ' || key_label || ' ' || coalesce(meta::text, ''), 8000),
            '-+./:@<>&~', '          '
        ))
    ) WITH (gin_pending_list_limit = 128) WHERE finished_at IS NOT NULL
"""


def index_words(apps, schema_editor):  # type: ignore[no-untyped-def]
    if schema_editor.connection.vendor == "postgresql":
        build_index_concurrently(
            schema_editor, "django_idemmail_email", "idemmail_email_words", WORDS
        )


def drop_words(apps, schema_editor):  # type: ignore[no-untyped-def]
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("DROP INDEX idemmail_email_words")


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("django_idemmail", "0004_admin_forms_and_decisions"),
    ]

    operations = [
        migrations.RunPython(index_words, drop_words, hints={"model_name": "email"}),
        AddIndexWithoutLock(
            model_name="email",
            index=models.Index(fields=["service", "created_at"], name="idemmail_email_service"),
        ),
    ]
