"""A form changes only what the person edited, however long it was open."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.test import Client

from django_idemmail.models import ApiKey, Audience, Contact, Domain, Template, Workspace
from django_idemmail.models.api_key import hash_secret
from tests.admin.support import Form, said, url, words
from tests.support.factories import WorkspaceFactory

pytestmark = pytest.mark.django_db


@pytest.fixture
def workspace():
    return WorkspaceFactory(credits=3, daily_limit=10)


@pytest.fixture
def contact(workspace):
    fields = {"plan": "free", "city": "Köln", "age": 30}
    return Contact.objects.create(workspace=workspace, email="a@example.com", custom_fields=fields)


@pytest.fixture
def open_form(admin_client):
    return lambda row: Form(admin_client, url(f"{row._meta.model_name}_change", row.pk))


@pytest.mark.parametrize(
    ("model", "start", "meanwhile", "edited"),
    [
        (Contact, {"email": "a@example.com"}, {"unsubscribed": True}, "first_name"),
        (
            Contact,
            {"email": "a@example.com", "unsubscribed": True},
            {"unsubscribed": False},
            "last_name",
        ),
        (Contact, {"email": "a@example.com"}, {"custom_fields": {"a": 1}}, "first_name"),
        (ApiKey, {"name": "prod"}, {"scope": "sending"}, "name"),
        (Template, {"name": "A", "alias": "a", "html": "\n<p>\nOld"}, {"html": "New"}, "name"),
        (Workspace, {"name": "A", "credits": 9}, {"daily_limit": 5, "credits": 0}, "name"),
    ],
)
def test_a_change_made_meanwhile_stays(open_form, workspace, model, start, meanwhile, edited):
    row = model.objects.create(**start, **({} if model is Workspace else {"workspace": workspace}))
    form = open_form(row)
    rows = model.objects.filter(pk=row.pk)
    rows.update(**meanwhile)
    form.save(**{edited: "Edited"})
    assert rows.values(edited, *meanwhile).get() == {edited: "Edited", **meanwhile}
    assert len(json.loads(LogEntry.objects.get().change_message)[0]["changed"]["fields"]) == 1


def test_it_also_stays_after_an_error_in_the_form(admin_client, open_form, contact):
    form = open_form(contact)
    Contact.objects.update(unsubscribed=True)
    again = Form(admin_client, form.target, form.save(email="wrong", first_name="Ann"))
    again.save(email="b@example.com")
    values = Contact.objects.values_list("email", "first_name", "unsubscribed").get()
    assert values == ("b@example.com", "Ann", True)


def test_an_edit_is_checked_against_the_row_as_it_is_now(open_form, workspace):
    domain = Domain.objects.create(workspace=workspace, name="example.com")
    form = open_form(ApiKey.objects.create(workspace=workspace, name="prod", scope="sending"))
    ApiKey.objects.update(scope="full")
    assert "Only a sending key" in words(form.save(sending_domain=domain.pk))


def test_audiences_and_custom_fields_change_one_by_one(open_form, workspace, contact):
    left, dropped, joined, added = (
        Audience.objects.create(workspace=workspace, name=name) for name in "abcd"
    )
    contact.audiences.set([left, dropped])
    form = open_form(contact)
    contact.audiences.set([dropped, joined])
    Contact.objects.update(custom_fields={"plan": "paid", "city": "Köln", "age": 30, "new": 1})
    form.save(audiences=[left.pk, added.pk], custom_fields='{"plan": "free", "city": "Bonn"}')
    assert set(contact.audiences.all()) == {joined, added}
    assert Contact.objects.get().custom_fields == {"plan": "paid", "city": "Bonn", "new": 1}


def test_json_that_a_database_would_refuse_is_a_field_error(admin_client, open_form, contact):
    adding = Form(admin_client, url("contact_add"))
    for value in (
        "NaN",
        "-Infinity",
        "1e999",
        r'"\u0000"',
        r'{"\ud800": 1}',
        "[" * 5000,
        "9" * 5000,
    ):
        for form in (open_form(contact), adding):
            response = form.save(custom_fields=f'{{"a": {value}}}')
            assert "custom_fields" in response.context["adminform"].form.errors, value
    assert "JSON object" in words(open_form(contact).save(custom_fields="[1]"))
    open_form(contact).save(custom_fields="")
    assert Contact.objects.get().custom_fields == {}


def test_credits_are_added_to_what_is_left(open_form, workspace):
    def credits():
        return Workspace.objects.get().credits

    mine, theirs = open_form(workspace), open_form(workspace)
    assert "credits" not in mine.values
    Workspace.objects.update(credits=0)
    assert ("info", "Credits now: 3.") in said(mine.save(add_credits=3))
    theirs.save(add_credits=3)
    assert credits() == 6
    open_form(workspace).save(add_credits=-2)
    assert credits() == 4
    open_form(workspace).save(add_credits=-100)
    assert credits() == 0
    assert "needs no credits" in words(open_form(workspace).save(add_credits=1, free="on"))
    open_form(workspace).save(free="on")
    assert credits() is None
    open_form(workspace).save(free=[])
    assert credits() == 0
    Workspace.objects.update(credits=None)
    open_form(workspace).save(add_credits=7)
    assert credits() == 7


def double_click(form, **edits):
    """Both answers to two posts that overlap."""

    def post(_):
        client = Client()
        client.cookies.update(form.client.cookies)
        try:
            return client.post(form.target, form.values | edits)
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(post, range(2)))


def test_a_double_click_makes_one_thing(admin_client, open_form, workspace, transactional_db):
    typed = {"workspace": workspace.pk, "name": "a.example", "alias": "a", "email": "a@a.example"}
    for model in (Template, Domain, Audience, Contact, Workspace):
        before = model.objects.count()
        form = Form(admin_client, url(f"{model._meta.model_name}_add"))
        assert [answer.status_code for answer in double_click(form, **typed)] == [302, 302]
        assert model.objects.count() == before + 1
        assert "already exists" in words(Form(admin_client, form.target).save(**typed))
    double_click(open_form(workspace), add_credits=10)
    assert Workspace.objects.get(pk=workspace.pk).credits == 13


def test_both_posts_of_a_double_click_show_the_one_new_api_key(
    admin_client, workspace, transactional_db, travel
):
    form, typed = Form(admin_client, url("apikey_add")), {"workspace": workspace.pk, "name": "a"}
    answers = double_click(form, **typed)
    (secret,) = {re.search(r"secret_\w{32}", answer.text)[0] for answer in answers}
    assert ApiKey.objects.get(holds_name=True).secret_hash == hash_secret(secret)
    travel(120)
    later = form.save(**typed)
    assert "was added earlier" in words(later)
    assert secret not in later.text
    assert ApiKey.objects.count() == 1
    assert secret not in form.save(**typed | {"name": "b"}).text
    assert ApiKey.objects.count() == 2
