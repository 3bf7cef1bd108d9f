from django.db import migrations

from django_idemmail.migrations._operations import RemoveIndexWithoutLock


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("django_idemmail", "0012_workspace_links")]

    # The queue's index has the same rows.
    operations = [RemoveIndexWithoutLock(model_name="email", name="idemmail_email_due")]
