"""A form changes only what the person edited, however long it was open."""

import json

import pytest
from django.contrib.admin.models import LogEntry

from django_idemmail.models import ApiKey, Audience, Contact, Domain, Template, Workspace
from tests.admin.support import Form, url, words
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
