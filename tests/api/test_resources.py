"""Templates, domains, API keys, audiences and contacts."""

import pytest
from django.db.models import Model
from django.forms import modelform_factory
from django.test import Client

from django_idemmail.models import ApiKey, Contact, Domain, Template
from tests.api.support import Api, created, refusal

NEW = {
    "templates": (
        {"name": "Welcome mail", "subject": "Hi"},
        {"name": "B", "alias": "welcome-mail"},
    ),
    "domains": ({"name": "example.org", "track_loads": False}, {"name": " Example.ORG. "}),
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


@pytest.fixture
def meanwhile(monkeypatch):
    """Do something once an update has read its row, and before it writes."""

    def arrange(action):
        validate = Model.full_clean

        def full_clean(row, *args, **kwargs):
            action(type(row).objects.filter(pk=row.pk))
            validate(row, *args, **kwargs)

        monkeypatch.setattr(Model, "full_clean", full_clean)

    return arrange


@pytest.mark.parametrize("noun", NEW)
def test_an_update_that_races_a_delete_finds_nothing(api, meanwhile, noun):
    path = f"/v2/{noun}/{created(api.post(f'/v2/{noun}', NEW[noun][0]))['id']}"
    meanwhile(lambda rows: rows.delete())
    assert api.post(path, NEW[noun][0]).status_code == 404
    assert api.get(path).status_code == 404


def test_an_update_undoes_no_other(api, meanwhile):
    audience = api.workspace.audience_set.create(name="Readers")
    created(api.post("/v2/contacts", {"email": "ann@example.com"}))
    meanwhile(lambda rows: (rows.update(unsubscribed=True), rows.get().audiences.add(audience)))
    assert api.post("/v2/contacts/ann@example.com", {"first_name": "Ann"}).status_code == 200
    shown = api.get("/v2/contacts/ann@example.com").json()
    assert (shown["unsubscribed"], shown["audiences"]) == (True, [audience.public_id])


@pytest.mark.parametrize("noun", NEW)
def test_what_was_read_can_be_sent_back_but_an_id_cannot_be_changed(api, noun):
    path = f"/v2/{noun}/{created(api.post(f'/v2/{noun}', NEW[noun][0]))['id']}"
    read = api.get(path).json()
    assert [api.post(path, read).status_code for _ in range(2)] == [200, 200]
    assert api.post(path, {"id": "x"}).json()["message"] == "id: This field cannot be changed."


@pytest.mark.parametrize(
    ("noun", "field", "name"),
    [
        ("domains", "name", "Bücher.example"),
        ("contacts", "email", "Ann@Example.com"),
        ("suppressions", "email", "Ann@Bücher.example"),
    ],
)
def test_a_resource_is_found_by_the_name_that_it_was_given(api, noun, field, name):
    made = created(api.post(f"/v2/{noun}", {field: name}))
    assert api.get(f"/v2/{noun}/{name}").json() == made
    assert api.get(f"/v2/{noun}/ü..ü").status_code == 404


def test_an_address_whose_suppression_has_ended_can_be_suppressed_again(api, smtp):
    ended = {"email": "ann@example.com", "keep_until": "2020-01-01T00:00:00Z"}
    others = Api()
    for client in (api, others):
        created(client.post("/v2/suppressions", ended))
    created(api.post("/v2/suppressions", {"email": "ann@example.com"}))
    assert api.get(api.sent()).json()["status"] == "suppressed"
    assert (smtp.received, len(others.get("/v2/suppressions").json()["data"])) == ([], 1)


def test_a_domain_claims_no_check(api):
    domain = created(api.post("/v2/domains", {"name": "example.com"}))
    verified = api.post(f"/v2/domains/{domain['id']}/verify").json()
    assert verified.pop("message").startswith("No DNS records were checked.")
    assert (verified, domain["verified_at"]) == (domain, None)


def test_a_contact_keeps_its_audiences_until_they_are_named(api):
    audience = created(api.post("/v2/audiences", {"name": "Readers"}))["id"]
    body = {"email": "ann@example.com", "audiences": [audience], "custom_fields": {"n": 1}}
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
        ("domains", {"name": "example.com", "track_clicks": True}, "track_clicks: Opens and"),
        ("domains", {"name": "example.com", "inbound_key": "in"}, "inbound_key: There is no such"),
        ("templates", {"name": "n", "editor": "tiptap"}, "editor: "),
        ("contacts", {"email": "a@example.com", "audiences": ["aud_0"]}, "no audience 'aud_0'"),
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
    assert not Contact.objects.exists()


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
