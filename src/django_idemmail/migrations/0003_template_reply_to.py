from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("django_idemmail", "0002_parts_and_states"),
    ]

    operations = [
        migrations.AddField(
            model_name="template",
            name="reply_to",
            field=models.CharField(
                blank=True,
                db_default="",
                default="",
                help_text="Addresses, with commas between.",
                max_length=2000,
                verbose_name="reply to",
            ),
        ),
        migrations.AlterField(
            model_name="contact",
            name="unsubscribed",
            field=models.BooleanField(
                default=False,
                help_text="Gets no mail that this workspace sends through the API, not even receipts. Mail that the site itself sends is not affected.",
                verbose_name="unsubscribed",
            ),
        ),
        migrations.AlterField(
            model_name="domain",
            name="name",
            field=models.CharField(
                help_text="Such as example.com. Its DNS records are not checked.",
                max_length=253,
                verbose_name="name",
            ),
        ),
    ]
