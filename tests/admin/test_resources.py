import re

import pytest
from django.contrib.admin.models import LogEntry

from django_idemmail.models import ApiKey, Audience, Contact, Domain, Template, Workspace
from tests.admin.support import act, listed, url, words
from tests.support.factories import EmailFactory, KeyFactory, WorkspaceFactory

pytestmark = pytest.mark.django_db


@pytest.fixture
def workspace():
    return WorkspaceFactory(credits=100)


def menu(client):
    (app,) = client.get("/admin/django_idemmail/").context["app_list"]
    return [str(model["name"]) for model in app["models"]]


def test_the_menu_grows_with_what_the_site_uses(admin_client, override):
    basic = ["Emails", "Idempotency keys", "Overview"]
    assert menu(admin_client) == [*basic, "Workspaces"]
    override(ROOT_URLCONF="tests.admin.project.urls")
    assert menu(admin_client) == basic
    WorkspaceFactory()
    assert len(menu(admin_client)) == 9


def test_an_api_key_is_shown_once_works_and_can_be_revoked(admin_client, client, staff, workspace):
    form = {"workspace": workspace.pk, "name": "shop", "scope": "full"}
    response = admin_client.post(url("apikey_add"), form)
    secret = re.search(r"secret_\w{32}", response.text)[0]
    assert "no-store" in response["Cache-Control"]
    key = ApiKey.objects.get()
    assert secret not in str([vars(key), list(LogEntry.objects.values()), response.cookies])
    for target in (url("apikey_changelist"), url("apikey_change", key.pk)):
        assert secret not in admin_client.get(target).text
    assert "already exists" in words(admin_client.post(url("apikey_add"), form))

    def use():
        return client.get("/v2/templates", headers={"Authorization": f"Bearer {secret}"})

    assert use().status_code == 200
    assert staff("view_apikey").get(url("apikey_revoke", key.pk)).status_code == 403
    assert "Revoked." in words(act(admin_client, "apikey_revoke", key.pk))
    assert use().status_code == 401
    admin_client.post(url("apikey_change", key.pk), form | {"name": "old"})
    assert ApiKey.objects.get().name == "old"
    assert use().status_code == 401


def test_editing_a_workspace_does_not_undo_what_was_spent_meanwhile(admin_client, workspace):
    target = url("workspace_change", workspace.pk)
    assert 'name="initial-credits" value="100"' in admin_client.get(target).text
    Workspace.objects.update(credits=60, usage=40)
    form = {"name": "Shop", "credits": 100, "initial-credits": 100}
    admin_client.post(target, form)
    assert Workspace.objects.values_list("name", "credits", "usage").get() == ("Shop", 60, 40)
    admin_client.post(target, form | {"credits": 500})
    assert Workspace.objects.get().credits == 500


def test_a_workspace_shows_its_usage(admin_client):
    workspace = WorkspaceFactory(name="Shop", credits=93, daily_limit=50, usage=7)
    EmailFactory.create_batch(2, workspace=workspace)
    row = admin_client.get(url("workspace_changelist")).text.partition("<tbody>")[2]
    assert re.findall(r">(\d+)<", row) == ["93", "50", "7", "2"]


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


def test_a_template_is_previewed_with_sample_values(admin_client, staff, workspace):
    form = {"workspace": workspace.pk, "name": "Welcome", "alias": "welcome"}
    parts = {"to": "{{name}} <{{email}}>", "subject": 'Hi {{name|"you"}}', "html": "<p>{{name}}"}
    assert "no logic" in words(admin_client.post(url("template_add"), form | {"text": "{{#if}}"}))
    admin_client.post(url("template_add"), form | parts)
    page, frame = (
        url(f"template_{name}", Template.objects.get().pk) for name in ("preview", "html")
    )

    assert "To{{name}} <{{email}}> SubjectHi you" in words(admin_client.get(page))
    samples = {"name": "Ann", "email": "ann@example.com"}
    assert "ToAnn <ann@example.com> SubjectHi Ann" in words(admin_client.get(page, samples))
    response = admin_client.get(frame, {"name": "<b>"})
    assert response.text == "<p>&lt;b&gt;"
    assert response["Content-Security-Policy"].startswith("sandbox;")
    assert "line" in words(admin_client.get(page, {"name": "a\nb"}))
    assert {staff().get(target).status_code for target in (page, frame)} == {403}
