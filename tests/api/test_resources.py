"""Templates, domains, API keys, audiences and contacts."""

import pytest
from django.forms import modelform_factory
from django.test import Client

from django_idemmail.models import ApiKey, Domain, Template
from tests.api.support import Api, created, refusal

NEW = {
    "templates": (
        {"name": "Welcome mail", "subject": "Hi"},
        {"name": "B", "alias": "welcome-mail"},
    ),
    "domains": ({"name": "example.org", "track_loads": True}, {"name": " Example.ORG. "}),
    "api-keys": ({"name": "cron"}, {"name": "cron ", "scope": "sending"}),
    "audiences": ({"name": "Readers"}, {"name": "Readers"}),
    "contacts": ({"email": "ann@example.com", "first_name": None}, {"email": " Ann@Example.com"}),
}


@pytest.mark.parametrize("noun", NEW)
def test_a_second_create_gets_the_existing_one_whatever_the_header(api, noun):
    path, (body, same_again) = f"/v2/{noun}", NEW[noun]
    first = created(api.post(path, body, "not:a:key"))
    first.pop("key", None)
    second = api.post(path, same_again, "not:a:key")
    assert (second.status_code, second.json()["existing"]) == (409, first)
    assert second.json()["error"].endswith(" already exists")
    assert api.get(f"{path}/{first['id']}").json() == api.get(path).json()["data"][0] == first
    assert api.request("DELETE", f"{path}/{first['id']}").json()["deleted"]
    assert api.get(f"{path}/{first['id']}").status_code == 404


def test_an_update_changes_only_what_it_names(api):
    changed = api.post("/v2/templates/parcel", {"from": None, "html": "<p>Hi</p>"}).json()
    assert (changed["from"], changed["html"], changed["to"]) == ("", "<p>Hi</p>", "{{email}}")
    assert api.get("/v2/templates/parcel").json() == changed
    other = created(api.post("/v2/templates", {"name": "Other"}))
    taken = api.request("PATCH", f"/v2/templates/{other['id']}", {"alias": "parcel"})
    assert (taken.status_code, taken.json()["existing"]["id"]) == (409, changed["id"])


def test_a_contact_keeps_its_audiences_until_they_are_named(api):
    audience = created(api.post("/v2/audiences", {"name": "Readers"}))["id"]
    body = {"email": "ann@example.com", "audiences": [audience, "aud_0"], "custom_fields": {"n": 1}}
    assert created(api.post("/v2/contacts", body))["audiences"] == [audience]
    path = "/v2/contacts/Ann@example.com"
    changed = api.post(path, {"unsubscribed": True}).json()
    assert (changed["audiences"], changed["custom_fields"]) == ([audience], {"n": 1})
    assert api.post(path, {"audiences": []}).json()["audiences"] == []
    assert api.get("/v2/contacts?search=ANN").json()["data"][0]["unsubscribed"]


def test_a_new_key_works_until_it_is_deleted(api):
    domain = created(api.post("/v2/domains", {"name": "example.com"}))["id"]
    body = {"name": "cron", "scope": "sending", "sending_domain_id": domain}
    key = created(api.post("/v2/api-keys", body))
    client = Client(headers={"Authorization": f"Bearer {key['key']}"})
    assert client.get("/v2/emails").status_code == 403
    renamed = api.post(f"/v2/api-keys/{key['id']}", {"name": "jobs"}).json()
    assert (renamed["scope"], renamed["sending_domain_id"]) == ("sending", domain)
    assert refusal(api.request("DELETE", f"/v2/domains/{domain}")) == (409, "Conflict")
    api.request("DELETE", f"/v2/api-keys/{key['id']}")
    assert client.get("/v2/emails").status_code == 401


@pytest.mark.parametrize(
    ("noun", "body", "cause"),
    [
        ("domains", {"name": "https://example.com/"}, "name: Enter a domain name"),
        ("audiences", {"name": " "}, "name: This field cannot be blank"),
        ("audiences", {"name": "n" * 201}, "at most 200"),
        ("api-keys", {"name": "n", "scope": "root"}, "scope"),
        ("contacts", {"email": "ann"}, "email: Enter a valid"),
        ("templates", {"name": "n", "from": "shop"}, "from: 'shop' is not a list of addresses"),
        ("templates", {"name": "n", "html": "{{#if a}}"}, "html: {{#if a}} has no {{/if}}"),
        ("templates", {"name": "n", "alias": "a/b"}, "alias: Use letters"),
    ],
)
def test_a_bad_field_is_named(api, noun, body, cause):
    response = api.post(f"/v2/{noun}", body)
    assert response.status_code == 400
    assert cause in response.json()["message"]


def test_a_model_form_gets_the_same_rules(api):
    def errors(model, **data):
        form = modelform_factory(model, fields="__all__")(data | {"workspace": api.workspace.pk})
        return set(form.errors)

    foreign = Domain.objects.create(workspace=Api().workspace, name="example.org")
    assert errors(Domain, name="Example.org") == set()
    assert errors(Domain, name="not a domain") == {"name"}
    assert errors(Template, name="n", alias="parcel", to="nobody") == {"to", "__all__"}
    assert errors(ApiKey, name="n", scope="sending", sending_domain=foreign.pk) == {
        "sending_domain"
    }
