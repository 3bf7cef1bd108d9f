import re
from datetime import UTC, datetime
from urllib.parse import urljoin

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_idemmail.admin import search
from django_idemmail.models import ApiKey, Contact, Email, IdempotencyKey, Suppression, Tag
from tests.admin.support import listed, soup, stored, text_of, url, words
from tests.support.factories import EmailFactory, KeyFactory, WorkspaceFactory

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
        "Ann [mailto:ann.lee@example.com]",
        "Annie (ann.lee@example.com)",
        "ann.lee@example.com<mailto:ann.lee@example.com>",
        "[ann.lee@example.com](mailto:ann.lee@example.com)",
        "mailto:ann.lee@example.com?subject=Hi",
        "ann.lee@example.com?",
        "ann.lee@example.com!",
        "*ann.lee@example.com*",
        "To: ann.lee@example.com",
        "Ann Lee ann.lee@example.com",
        "ann.lee@example.com 77",
        "ann.lee@example.com Order-1",
        f"audit@example.net {email.pk}",
        "ann.lee",
        "audit",
        "audit@exa",
        "@example.net",
        "O’Neil",
        "PŘÍKLAD",
        "Invoice #77",
        "Re: Your invoice – 77% paid.",
        "Key: Order-1,",
        f"({email.pk})",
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
        "q@[",
        "<@>",
        "x@" + "ü" * 80,
        "(ü",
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


def notes(client, **query):
    """What the page says about a search, and the rows behind each of its links."""
    box = soup(client.get(url("email_changelist"), query)).select_one("#search-notes")
    targets = {a.text: urljoin(url("email_changelist"), a["href"]) for a in box.select("a")}
    behind = {name: list(client.get(to).context["cl"].result_list) for name, to in targets.items()}
    return text_of(box), behind


def test_metadata_and_letters_of_any_case(admin_client):
    EmailFactory(subject="Bestatigung", meta={"order": "B-8"})
    email = EmailFactory(subject="Bestätigung", meta={"order": "A-77", "shop": 'Café "Øl" a\\b'})
    terms = ["BESTÄTIGUNG", "Besta\u0308tigung", "a-77", "CAFÉ øl", "a\\b", "bestätigung A-77"]
    assert [term for term in terms if listed(admin_client, q=term) != [email]] == []


def test_an_address_and_a_number_both_count(admin_client):
    wanted = EmailFactory(recipient="ann@example.com", subject="Order 1042")
    other = EmailFactory(recipient="ann@example.com", subject="Order 1043")
    EmailFactory(recipient="bob@example.com", subject="Order 1042")
    for term in ("ann@example.com 1042", "#1042 Ann <ann@example.com>"):
        assert listed(admin_client, q=term) == [wanted]
    text, behind = notes(admin_client, q="ann@example.com 7777")
    assert "none with the other words" in text
    assert behind == {"Show all mail to it": [other, wanted]}
    assert "not searched: Ann Lee." in notes(admin_client, q="Ann Lee <ann@example.com>")[0]


def test_it_says_which_mail_was_too_old_to_be_read(admin_client, monkeypatch):
    monkeypatch.setattr(search, "RECENT", 2)
    old = EmailFactory(subject="Order A1042", created_at=datetime(2026, 3, 1, 9, tzinfo=UTC))
    EmailFactory.create_batch(2, subject="Hello", recipient="ann@example.com")
    text, behind = notes(admin_client, q="1042")
    assert "from before March 1, 2026, 9 a.m. UTC was" in text
    assert "Bodies and senders are never searched" in text
    assert behind == {"Search the whole history for this text": [old]}
    assert listed(admin_client, q="Order #A1042") == [old]


def test_postgresql_finds_whole_words_in_old_mail_by_its_index(admin_client, monkeypatch):
    if connection.vendor != "postgresql":
        pytest.skip("needs PostgreSQL")
    monkeypatch.setattr(search, "RECENT", 1)
    old = EmailFactory(subject="Bestätigung #10-42/b", meta={"ref": "A_77"}, key_label="job:5x")
    waiting = EmailFactory(subject="Reminder", status="held")
    Email.objects.bulk_create(EmailFactory.build_batch(300, subject="Hello"))
    assert listed(admin_client, q="remind") == [waiting]
    with connection.cursor() as cursor, CaptureQueriesContext(connection) as queries:
        terms = ["BESTÄTIGUNG", "10-42", "#10-42/B bestätigung", "a_77", "JOB 5x"]
        assert [term for term in terms if listed(admin_client, q=term) != [old]] == []
        sql = next(query["sql"] for query in queries if "to_tsvector" in query["sql"])
        cursor.execute("SET LOCAL enable_seqscan = off")
        cursor.execute(f"EXPLAIN {sql}")
        assert "idemmail_email_words" in str(cursor.fetchall())


def test_words_that_much_recent_mail_has_are_not_sought_further_back(admin_client, monkeypatch):
    monkeypatch.setattr(search, "RECENT", 3)
    monkeypatch.setattr(search, "_FEW", 2)
    EmailFactory.create_batch(5)
    assert len(listed(admin_client, q="receipt")) == 3
    text, behind = notes(admin_client, q="receipt")
    assert "was not searched" in text
    assert len(behind["Search the whole history for this text"]) == 5


def test_the_id_at_the_service_is_found_at_any_age(admin_client, monkeypatch):
    monkeypatch.setattr(search, "RECENT", 0)
    email = EmailFactory(provider_id="4Xy7-Qb")
    assert listed(admin_client, q=" 4Xy7-Qb.") == [email]


def test_an_address_that_is_only_mentioned_is_one_click_away(admin_client):
    email = EmailFactory(subject="New signup: ann@example.com")
    text, behind = notes(admin_client, q="Ann <ann@example.com>")
    assert "as a recipient" in text
    assert behind == {"Search the whole history for this text": [email]}


def test_the_key_of_an_idempotent_view_is_found(admin_client):
    key = KeyFactory(label="pay:7/1", email=None, response=b"kept")
    assert listed(admin_client, "idempotencykey", q="pay:7/1") == [key]
    assert notes(admin_client, q="pay:7/1")[1] == {"Show the key": [key]}


def test_the_other_lists_take_what_is_pasted_too(admin_client):
    workspace = WorkspaceFactory(name="Bücher")
    Contact.objects.create(workspace=workspace, email="bob@example.com")
    ann = Contact.objects.create(workspace=workspace, email="ann@example.com", last_name="Öz")
    for term in ("Ann <ANN@example.com>", "ann@example.com?", "öz", ann.public_id):
        assert listed(admin_client, "contact", q=term) == [ann]
    assert listed(admin_client, "workspace", q="BÜCHER") == [workspace]
    key = ApiKey(workspace=workspace, name="prod")
    last_four = key.issue()[-4:]
    for term in (last_four, f"…{last_four}", f"****{last_four}", f"prod ...{last_four}"):
        assert listed(admin_client, "apikey", q=term) == [key]


def test_a_very_common_address_is_found_in_full(admin_client, smtp, monkeypatch):
    monkeypatch.setattr(search, "_FEW", 1)
    for number in range(3):
        stored(f"Receipt {number}", bcc=["audit@example.net"])
    assert len(listed(admin_client, q="audit@example.net")) == 3


def test_a_search_stays_within_the_filters(admin_client):
    wanted = EmailFactory(recipient="ann@example.com", status="failed")
    EmailFactory(recipient="ann@example.com")
    assert listed(admin_client, q="ann@example.com", status="failed") == [wanted]
    behind = notes(admin_client, q="ann@example.com", status="held")[1]
    assert len(behind["Search without filters"]) == 2


def test_addresses_keys_and_ids_never_read_the_whole_history(admin_client, monkeypatch):
    monkeypatch.setattr(search, "RECENT", 5)
    Email.objects.bulk_create(EmailFactory.build_batch(1500), batch_size=200)
    table = Email._meta.db_table
    with connection.cursor() as cursor, CaptureQueriesContext(connection) as queries:
        if connection.vendor == "postgresql":
            cursor.execute("SET LOCAL enable_seqscan = off")
        for term in ("nobody@example.com", "order-1", "0190a0a0a0a070008000000000000000"):
            assert listed(admin_client, q=term) == []
        searches = [query["sql"] for query in queries if "message_id" in query["sql"]]
        assert len(searches) >= 3
        for sql in searches:
            cursor.execute(f"{connection.ops.explain_query_prefix()} {sql}")
            plan = str(cursor.fetchall())
            assert "idemmail_email_message_id" in plan
            assert not re.search(f"SCAN {table}|Seq Scan|'ALL'", plan)


def test_a_common_tag_is_looked_up_alone_and_the_page_says_so(admin_client, monkeypatch):
    monkeypatch.setattr(search, "RECENT", 1)
    monkeypatch.setattr(search, "_FEW", 1)
    first, second = EmailFactory.create_batch(2)
    named = EmailFactory(subject="Our sale")
    Tag.objects.create(email=first, name="sale")
    assert listed(admin_client, q="sale") == [named, first]
    Tag.objects.create(email=second, name="sale")
    assert listed(admin_client, q="sale") == [second, first]
    assert "Only this exact tag" in words(admin_client.get(url("email_changelist"), {"q": "sale"}))
    assert listed(admin_client, q="contains: sale") == [named, second, first]


def test_a_suppressed_address_is_looked_up_whole_in_any_spelling(admin_client):
    ann, joann = (Suppression.objects.create(address=f"{n}@příklad.cz") for n in ("ann", "joann"))
    assert listed(admin_client, "suppression", q="Ann <ANN@příklad.cz>") == [ann]
    assert listed(admin_client, "suppression", q="contains: ann@příklad.cz") == [joann, ann]
    assert listed(admin_client, "suppression", q="joa") == [joann]
