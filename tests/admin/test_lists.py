import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_idemmail import clock
from django_idemmail.admin import paging, search
from django_idemmail.models import ApiKey, Audience, Contact, Domain, Email, Event, Tag, Template
from tests.admin.support import listed, page_of, url, words
from tests.support.factories import EmailFactory, KeyFactory, WorkspaceFactory

pytestmark = pytest.mark.django_db
LISTS = "overview email idempotencykey workspace apikey template domain audience contact".split()  # noqa: SIM905


def test_filters(admin_client):
    old = EmailFactory(created_at=clock.after(-10 * clock.DAY), key_kind="task", service="backup")
    late = EmailFactory(status="queued", due_at=clock.after(-clock.HOUR), key_kind="content")
    repeated = EmailFactory(repeats=1, repeated_at=clock.now(), workspace=WorkspaceFactory())
    differed = EmailFactory(repeats=1, differing_repeats=1, repeated_at=clock.now())
    for query, expected in [
        ({}, [differed, repeated, late, old]),
        ({"status": "queued"}, [late]),
        ({"status": "overdue"}, [late]),
        ({"when": "hour"}, [differed, repeated, late]),
        ({"when": "7"}, [differed, repeated, late]),
        ({"when": old.created_at.date()}, [old]),
        ({"workspace": repeated.workspace_id}, [repeated]),
        ({"workspace": "none"}, [differed, late, old]),
        ({"service": "backup"}, [old]),
        ({"kind": "task"}, [old]),
        ({"kind": "none"}, [differed, repeated]),
        ({"repeated": "yes"}, [differed, repeated]),
        ({"repeated": "differed"}, [differed]),
        ({"repeated": "no", "when": "30"}, [late, old]),
    ]:
        assert listed(admin_client, **query) == expected, query


@pytest.mark.parametrize(
    "query",
    [
        *("status=x", "when=0", "when=9999-12-31", "service=%00", "repeated=x", "p=0"),
        *("priority=x", "workspace=x", f"workspace={2**63}"),
    ],
)
def test_a_senseless_filter_gets_djangos_usual_answer(admin_client, query):
    Email.objects.bulk_create(EmailFactory.build_batch(101 if query == "p=0" else 1))
    assert admin_client.get(f"{url('email_changelist')}?{query}").url.endswith("?e=1")


@pytest.mark.parametrize(
    "target",
    ["email/?content__regex=a", "idempotencykey/?response__regex=a", "apikey/?secret_hash__gt=a"],
)
def test_the_query_string_cannot_probe_private_columns(admin_client, target):
    assert admin_client.get(f"/admin/django_idemmail/{target}").status_code == 400


def test_counting_stops_early_but_every_page_can_be_reached(admin_client, monkeypatch):
    monkeypatch.setattr(paging, "COUNT_AHEAD", 200)
    Email.objects.bulk_create(EmailFactory.build_batch(310), batch_size=100)
    first = words(admin_client.get(url("email_changelist")))
    assert "200 emails" in first
    assert "There are more" in first
    assert "310 emails" in words(admin_client.get(url("email_changelist"), {"p": 3}))
    assert len(listed(admin_client, p=4)) == 10


def test_of_many_keys_the_latest_are_listed_and_the_others_can_be_found(admin_client, monkeypatch):
    monkeypatch.setattr(search, "RECENT", 2)
    oldest = KeyFactory(expires_at=clock.after(60))
    request = KeyFactory(email=None)
    assert listed(admin_client, "idempotencykey") == [request, oldest]
    assert "Only the latest" not in words(admin_client.get(url("idempotencykey_changelist")))
    lasting = KeyFactory(expires_at=clock.after(400 * clock.DAY))
    under_way = KeyFactory(expires_at=None)
    assert listed(admin_client, "idempotencykey") == [under_way, lasting, request, oldest]
    newest = KeyFactory(email=None)
    assert listed(admin_client, "idempotencykey") == [newest, under_way, lasting, request]
    assert "Only the latest keys" in words(admin_client.get(url("idempotencykey_changelist")))
    assert listed(admin_client, "idempotencykey", q=oldest.label) == [oldest]
    assert listed(admin_client, "idempotencykey", kind="explicit")[-1] == oldest


@pytest.mark.parametrize("quickly_read", [1, 100])
def test_a_tag_or_a_priority_finds_mail_of_any_age(admin_client, monkeypatch, quickly_read):
    monkeypatch.setattr(paging, "_QUICKLY_READ", quickly_read)
    ages = [clock.after(-days * clock.DAY) for days in (2, 1, 3)]
    middle, new, old = (EmailFactory(created_at=age, priority="low") for age in ages)
    EmailFactory()
    Tag.objects.bulk_create(Tag(email=email, name="sale") for email in (middle, new, old))
    for query in ({"tag": "sale"}, {"priority": "low"}):
        assert listed(admin_client, **query) == [new, middle, old]


@pytest.mark.parametrize("name", LISTS)
def test_each_list_needs_a_permission(staff, name):
    assert staff().get(url(f"{name}_changelist")).status_code == 403


def test_pages_make_a_fixed_number_of_queries_and_load_no_content(staff):
    client = staff(*(f"view_{name}" for name in LISTS[1:]), "resend_email")
    email = EmailFactory(status="unknown", content=b"private")

    def grow():
        workspace = WorkspaceFactory()
        KeyFactory(workspace=workspace, email__workspace=workspace, email__original=email)
        Event.objects.bulk_create(Event(email=email, kind="unreachable") for _ in range(50))
        ApiKey(workspace=workspace, name="shop").issue()
        for model in (Template, Domain, Audience, Contact):
            model.objects.create(workspace=workspace)

    def queries():
        made = {}
        for target in [page_of(email), *(url(f"{name}_changelist") for name in LISTS)]:
            with CaptureQueriesContext(connection) as captured:
                assert client.get(target).status_code == 200
            made[target] = [query["sql"].replace("`", '"') for query in captured]
        return made

    grow()
    queries()  # Django caches content types.
    few = queries()
    for _ in range(3):
        grow()
    for target, statements in queries().items():
        assert len(statements) == len(few[target]), target
        for sql in statements:
            assert '"content"' not in sql.replace('"content" IS NOT NULL', "")
