import random

import pytest
from django.db import connection

from django_idemmail.models import Email
from tests.support.mail import deliver, send

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("cc", [[], ["bob@example.com"]])
def test_a_large_attachment_survives_the_queue(smtp, configure, cc):
    configure(DELIVERY="worker")
    content = random.Random(0).randbytes(300_000)
    fields = {"key": "k", "cc": cc, "attachments": [("a.pdf", content, "application/pdf")]}
    assert [send(**fields).replayed, send(**fields).replayed] == [False, True]
    deliver()
    (received,) = smtp.received
    assert next(received.message.iter_attachments()).get_content() == content


def test_postgresql_compresses_content_with_lz4(smtp, configure):
    if connection.vendor != "postgresql":
        pytest.skip("needs PostgreSQL")
    configure(DELIVERY="worker")
    send(body="Thank you. " * 1000)
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_column_compression(content) FROM {Email._meta.db_table}")
        assert cursor.fetchall() == [("lz4",)]
