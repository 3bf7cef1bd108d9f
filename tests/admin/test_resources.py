import re

import pytest
from django.contrib.admin.models import LogEntry

from django_idemmail.models import ApiKey, Audience, Contact, Domain, Workspace
from tests.admin.support import Form, act, confirmation, listed, soup, text_of, url, words
from tests.support.factories import EmailFactory, KeyFactory, WorkspaceFactory

pytestmark = pytest.mark.django_db


@pytest.fixture
def workspace():
    return WorkspaceFactory(credits=100)


def menu(client):
    (app,) = client.get("/admin/django_idemmail/").context["app_list"]
    return [str(model["name"]) for model in app["models"]]


def test_the_menu_grows_with_what_the_site_uses(admin_client, override):
    basic = ["Emails", "Idempotency keys", "Overview", "Suppressed addresses"]
    assert menu(admin_client) == [*basic, "Workspaces"]
    override(ROOT_URLCONF="tests.admin.project.urls")
    assert menu(admin_client) == basic
    WorkspaceFactory()
    assert len(menu(admin_client)) == 10


def test_an_api_key_is_shown_once_works_and_can_be_revoked(admin_client, client, staff, workspace):
    form = {"workspace": workspace.pk, "name": "shop", "scope": "full"}
    response = admin_client.post(url("apikey_add"), form)
    secret = re.search(r"secret_\w{32}", response.text)[0]
    assert "no-store" in response["Cache-Control"]
    key = ApiKey.objects.get()
    assert secret not in str([vars(key), list(LogEntry.objects.values()), response.cookies])
    for target in (url("apikey_changelist"), url("apikey_change", key.pk)):
        assert secret not in admin_client.get(target).text

    def use():
        return client.get("/v2/templates", headers={"Authorization": f"Bearer {secret}"})

    assert use().status_code == 200
    assert staff("view_apikey").get(url("apikey_revoke", key.pk)).status_code == 403
    assert "Revoked." in words(act(admin_client, "apikey_revoke", key.pk))
    assert use().status_code == 401
    admin_client.post(url("apikey_change", key.pk), form | {"name": "old"})
    assert ApiKey.objects.get().name == "old"
    assert use().status_code == 401


def test_a_key_is_rotated_under_its_name(admin_client, client, workspace):
    def add():
        form = Form(admin_client, url("apikey_add"))
        return words(form.save(workspace=workspace.pk, name="prod"))

    def revoke(keys):
        chosen = {"action": "revoke", "_selected_action": [key.pk for key in keys]}
        page = admin_client.post(url("apikey_changelist"), chosen)
        assert all(f"prod …{key.last_four} ({workspace})" in words(page) for key in keys)
        admin_client.post(*confirmation(page))

    add()
    old = ApiKey.objects.get()
    page = add()
    assert f"ending in {old.last_four}, still works" in page
    secret = re.search(r"secret_\w{32}", page)[0]
    named = client.get("/v2/api-keys/prod", headers={"Authorization": f"Bearer {secret}"})
    assert named.json()["id"] == ApiKey.objects.get(last_four=secret[-4:]).public_id
    revoke(ApiKey.objects.filter(revoked_at=None))
    assert "still works" not in add()
    other = ApiKey.objects.create(workspace=workspace, name="test")
    Form(admin_client, url("apikey_change", other.pk)).save(name="prod")
    assert ApiKey.objects.filter(name="prod", revoked_at=None).count() == 2


def test_a_workspace_can_be_deleted_once_its_mail_has_gone(admin_client, workspace):
    email = EmailFactory(workspace=workspace)
    KeyFactory(workspace=workspace, email=None)
    target = url("workspace_delete", workspace.pk)
    assert "until they have left the history" in words(admin_client.post(target, {"post": "yes"}))
    email.delete()
    admin_client.post(target, {"post": "yes"})
    assert not Workspace.objects.exists()


def test_names_are_tidied_and_a_taken_one_is_a_form_error(admin_client, workspace):
    for name in (" Příklad.Example.com. ", "example.org"):
        admin_client.post(url("domain_add"), {"workspace": workspace.pk, "name": name})
    domain = Domain.objects.get(name="xn--pklad-zsa96e.example.com")
    assert listed(admin_client, "domain", q="Příklad.example.com") == [domain]
    response = admin_client.post(url("domain_change", domain.pk), {"name": "EXAMPLE.org"})
    assert "already exists" in words(response)


def test_contacts_join_only_their_own_workspaces_audiences(admin_client, workspace):
    own = Audience.objects.create(workspace=workspace, name="News")
    foreign = Audience.objects.create(workspace=WorkspaceFactory(), name="News")
    form = {"workspace": workspace.pk, "email": "Ann@example.com"}
    response = admin_client.post(url("contact_add"), form | {"audiences": [foreign.pk]})
    assert "audiences of this workspace" in words(response)
    admin_client.post(url("contact_add"), form | {"audiences": [own.pk]})
    contact = Contact.objects.get(email="ann@example.com")
    assert str(foreign.pk) not in admin_client.get(url("contact_change", contact.pk)).text
    assert listed(admin_client, "contact", audience=own.pk, unsubscribed="no") == [contact]
    assert listed(admin_client, "contact", audience=foreign.pk) == []


def test_the_workspace_that_holds_djangos_keys_keeps_its_name(admin_client, configure):
    configure(WORKSPACE="shop")
    shop, other = WorkspaceFactory(name="shop"), WorkspaceFactory()
    form = Form(admin_client, url("workspace_change", shop.pk))
    assert "could then go out twice" in words(form.save(name="Store"))
    response = admin_client.post(url("workspace_delete", shop.pk), {"post": "yes"})
    assert "while WORKSPACE names it" in words(response)
    form.save(daily_limit=5)
    Form(admin_client, url("workspace_change", other.pk)).save(name="Store")
    assert dict(Workspace.objects.values_list("name", "daily_limit")) == {"shop": 5, "Store": None}


def test_deleting_the_last_domain_says_that_every_sender_is_allowed(admin_client, workspace):
    one, two = (Domain.objects.create(workspace=workspace, name=f"{n}.example") for n in "ab")
    warning = f"“{workspace}” may send from any address"
    assert warning not in words(admin_client.get(url("domain_delete", one.pk)))
    both = {"action": "delete_selected", "_selected_action": [one.pk, two.pk]}
    assert warning in words(admin_client.post(url("domain_changelist"), both))
    one.delete()
    assert warning in words(admin_client.get(url("domain_delete", two.pk)))
    response = admin_client.post(url("domain_delete", two.pk), {"post": "yes"}, follow=True)
    assert warning in words(response)


def test_what_goes_with_a_deleted_row_is_counted(admin_client, workspace):
    audience = Audience.objects.create(workspace=workspace, name="News")
    contacts = [Contact(workspace=workspace, email=f"{n}@example.com") for n in range(1500)]
    audience.contacts.set(Contact.objects.bulk_create(contacts))
    for model, row, expected in [
        ("audience", audience, "Its 1,500 contacts are kept."),
        ("workspace", workspace, "Contacts: 1500"),
        ("contact", contacts[0], "Contact: 0@example.com"),
    ]:
        page = soup(admin_client.get(url(f"{model}_delete", row.pk))).select_one("#content")
        assert expected in text_of(page)
        assert len(page.select("li")) < 6
        assert "relationship" not in text_of(page)
    admin_client.post(url("audience_delete", audience.pk), {"post": "yes"})
    assert (Audience.objects.count(), Contact.objects.count()) == (0, 1500)
