import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_idemmail import clock
from django_idemmail.admin import search
from django_idemmail.models import Email, IdempotencyKey
from tests.admin.support import listed, stored, url, words
from tests.support.factories import EmailFactory

pytestmark = pytest.mark.django_db


@pytest.fixture
def email(smtp):
    stored("Welcome", to=["bob@example.com"], key="order-10")
    return stored(
        "Your invoice 77% paid",
        to=["Ann Lee <Ann.Lee@Example.com>", "jo@příklad.example.com"],
        cc=["o'neil+shop@example.org"],
        bcc=["audit@example.net"],
        key="Order-1",
    )


def test_it_is_found_however_it_is_typed_or_pasted(admin_client, email):
    terms = [
        "ann.lee@example.com",
        "  ANN.LEE@EXAMPLE.COM\u00a0",
        "Ann Lee <ann.lee@example.com>",
        "Lee, Ann <ann.lee@example.com>;",
        "'ann.lee@example.com'",
        "mailto:ann.lee@example.com",
        "\u202aann.lee@example.com\u202c.",
        "nobody@example.com, audit@example.net",
        "JO@PŘÍKLAD.example.com",
        "jo@xn--pklad-zsa96e.example.com",
        "O'Neil+shop@example.org",
        "ann.lee",
        "Order-1 ",
        '"Order-1"',
        email.key_digest.hex,
        str(email.pk).upper(),
        f"em_{email.pk.hex}",
        f"msg_{email.pk.hex}",
        email.message_id,
        email.message_id.strip("<>"),
        f"Message-ID: {email.message_id}",
        "INVOICE",
        "paid your",
        '"your invoice"',
        "%",
    ]
    assert [term for term in terms if listed(admin_client, q=term) != [email]] == []


def test_odd_terms_find_nothing(admin_client, email):
    terms = [
        "a@b@c",
        "x@[",
        "<@>",
        "x@" + "ü" * 80,
        '"',
        "f" * 32,
        "lee@example.com",
        '"paid your"',
    ]
    assert [term for term in terms if listed(admin_client, q=term)] == []


def test_a_search_that_is_too_long_is_refused(admin_client):
    response = admin_client.get(url("email_changelist"), {"q": "a " * 300})
    assert "at most 500 characters" in words(response)


def test_keys_are_found_in_any_workspace(admin_client, smtp, configure, monkeypatch):
    monkeypatch.setattr(search, "RECENT", 0)
    private = stored(key="order-1")
    configure(WORKSPACE="shop")
    shared = stored(key="order-1")
    assert listed(admin_client, q="order-1") == [shared, private]
    assert len(listed(admin_client, "idempotencykey", q="order-1")) == 2
    key = IdempotencyKey.objects.get(email=shared)
    for term in (key.pk.hex, f"em_{shared.pk.hex}"):
        assert listed(admin_client, "idempotencykey", q=term) == [key]
    assert len(listed(admin_client, "idempotencykey", q="contains: ORDER")) == 2


def test_a_word_reads_recent_text_and_offers_the_rest(admin_client, monkeypatch):
    monkeypatch.setattr(search, "RECENT", 2)
    for age in range(4):
        EmailFactory(subject="Your invoice", created_at=clock.after(-age))
    response = admin_client.get(url("email_changelist"), {"q": "invoice"})
    assert response.context["cl"].result_count == 2
    link = re.search(r'href="(\?[^"]*)">Search the whole history', response.text)[1]
    assert admin_client.get(url("email_changelist") + link).context["cl"].result_count == 4
    assert len(listed(admin_client, q="your invoice")) == 4


def test_a_very_common_address_is_found_in_full(admin_client, smtp, monkeypatch):
    monkeypatch.setattr(search, "_FEW", 1)
    for number in range(3):
        stored(f"Receipt {number}", bcc=["audit@example.net"])
    assert len(listed(admin_client, q="audit@example.net")) == 3


def test_a_search_stays_within_the_filters(admin_client):
    wanted = EmailFactory(recipient="ann@example.com", status="failed")
    EmailFactory(recipient="ann@example.com")
    assert listed(admin_client, q="ann@example.com", status="failed") == [wanted]


def test_addresses_keys_and_ids_never_read_the_whole_history(admin_client, monkeypatch):
    monkeypatch.setattr(search, "RECENT", 5)
    Email.objects.bulk_create(EmailFactory.build_batch(1500), batch_size=200)
    table = Email._meta.db_table
    with connection.cursor() as cursor, CaptureQueriesContext(connection) as queries:
        if connection.vendor == "postgresql":
            cursor.execute("SET LOCAL enable_seqscan = off")
        for term in ("nobody@example.com", "order-1", "0190a0a0a0a070008000000000000000"):
            assert listed(admin_client, q=term) == []
        searches = [query["sql"] for query in queries if "key_digest" in query["sql"]]
        assert len(searches) == 3
        for sql in searches:
            cursor.execute(f"{connection.ops.explain_query_prefix()} {sql}")
            plan = str(cursor.fetchall())
            assert "idemmail_email_key" in plan
            assert not re.search(f"SCAN {table}|Seq Scan|'ALL'", plan)
