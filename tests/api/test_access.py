"""API keys, scopes and workspaces, on every route."""

import io
import re

import pytest
from django.core.management import CommandError, call_command
from django.db import connection
from django.test import Client

from django_idemmail.api import routes
from django_idemmail.models import (
    ApiKey,
    Audience,
    Contact,
    Domain,
    Email,
    Scope,
    Suppression,
    Workspace,
)
from tests.api.support import LATER, RECEIPT, Api, created, parcel, refusal
from tests.support import mail
from tests.support.processes import output

ROUTES = [
    (method.upper(), "/" + re.sub(r"\(.*?\)", "{}", str(route.pattern).strip("^$")))
    for route in routes.patterns(ending="")
    for method in route.callback.actions
]
FOR_SENDING_KEYS = {
    *(("POST", f"/v2/emails{rest}") for rest in ("", "/{}", "/{}/forward", "/{}/cancel")),
    *(("POST", path) for path in ("/v2/emails/{}/retry", "/v1/send", "/v1/send-batch")),
    ("PATCH", "/v2/emails/{}"),
    ("GET", "/v1/messages/{}"),
}
BODIES = {
    "/v2/emails/{}": {"scheduled_at": LATER},
    "/v2/emails/{}/forward": {"to": "eve@example.com"},
}


@pytest.fixture
def ids(api):
    """One of everything, by the route's noun. All belong to `api`."""
    owned = {"workspace": api.workspace}
    email = created(api.send(scheduled_at=LATER))["id"]
    return {
        "emails": email,
        "messages": email.replace("em_", "msg_"),
        "templates": api.workspace.template_set.get().public_id,
        "api-keys": api.api_key.public_id,
        "domains": Domain.objects.create(name="example.com", **owned).public_id,
        "audiences": Audience.objects.create(name="Readers", **owned).public_id,
        "suppressions": Suppression.objects.create(address="zed@example.com", **owned).public_id,
        "contacts": Contact.objects.create(email="ann@example.com", **owned).public_id,
    }


def test_no_route_works_without_a_live_key(api):
    api.api_key.revoke()
    for method, path in [*ROUTES, ("GET", "/v2/openapi.json")]:
        for headers in ({}, api.headers, {"Authorization": "Bearer wröng"}):
            response = Client().generic(method, path.format("x"), headers=headers)
            assert (response.status_code, response["WWW-Authenticate"]) == (401, "Bearer")


def test_each_protocol_names_what_is_wrong_with_a_key(db):
    def ask(path, **headers):
        return Client().get(path, headers=headers)

    assert ask("/v2/emails").json()["message"] == "API key required"
    assert ask("/v2/emails", authorization="Bearer x").json()["message"] == "Invalid API key"
    assert refusal(ask("/v1/history")) == (401, "unauthorized")
    assert refusal(ask("/v1/history", authorization="Bearer x")) == (401, "invalid_private_key")
    assert refusal(ask("/v1/history", x_frontmail_public_key="pk")) == (403, "private_key_required")


def test_a_sending_key_gets_only_the_sending_routes(api):
    sender = Api(api.workspace, scope=Scope.SENDING)
    allowed = {
        (method, path)
        for method, path in ROUTES
        if sender.request(method, path.format("x")).status_code != 403
    }
    assert allowed == FOR_SENDING_KEYS


@pytest.mark.parametrize(("method", "path"), [route for route in ROUTES if "{}" in route[1]])
def test_another_workspace_cannot_reach_a_thing(api, ids, method, path):
    body, path = (
        BODIES.get(path, {}) if method != "GET" else b"",
        path.format(ids[path.split("/")[2]]),
    )
    assert Api().request(method, path, body).status_code == 404
    assert api.request(method, path, body).status_code in (200, 201, 422)


def test_another_workspace_lists_none_of_it(api, ids):
    stranger = Api()
    for method, path in ROUTES:
        if method == "GET" and "{}" not in path:
            own, other = api.get(path).content.decode(), stranger.get(path).content.decode()
            known = [public_id.partition("_")[2] for public_id in ids.values()]
            assert any(one in own for one in known)
            assert not any(one in other for one in known)


def test_another_workspace_can_neither_use_nor_collide_with_it(api, ids):
    stranger = Api()
    for name in ("parcel", ids["templates"]):
        assert refusal(stranger.send(template=name)) == (404, "Template not found")
        assert refusal(stranger.send_parcel(template_id=name)) == (404, "template_not_found")
        assert "error" in stranger.batch([parcel(template_id=name)])[0]
    tied = {"name": "n", "scope": "sending", "sending_domain_id": ids["domains"]}
    assert stranger.post("/v2/api-keys", tied).status_code == 400
    contact = {"email": "ann@example.com", "audiences": [ids["audiences"]]}
    assert stranger.post("/v2/contacts", contact).status_code == 400
    created(stranger.post("/v2/contacts", contact | {"audiences": []}))
    for noun, name in (
        ("domains", "example.com"),
        ("audiences", "Readers"),
        ("templates", "Parcel"),
    ):
        assert stranger.get(f"/v2/{noun}/{name.lower()}").status_code == 404
        created(stranger.post(f"/v2/{noun}", {"name": name}))


def test_the_backends_mail_is_out_of_reach(api):
    assert api.get(f"/v2/emails/em_{mail.send().id.hex}").status_code == 404
    assert api.get("/v1/history").json()["items"] == []


def create_api_key(*arguments):
    call_command("create_api_key", *arguments, stdout=(printed := io.StringIO()))
    return printed.getvalue()


def test_the_command_prints_a_key_that_is_stored_only_as_a_hash(db):
    printed = create_api_key("--workspace", "shop")
    create_api_key("--workspace", " shop ", "--scope", "sending", "--name", "cron")
    assert re.fullmatch(r"secret_[A-Za-z0-9]{32}\n", printed)
    assert printed.strip()[7:] not in str(list(ApiKey.objects.values()))
    listed = Client().get("/v2/api-keys", headers={"Authorization": f"bearer {printed}"}).json()
    assert [(key["scope"], bool(key["last_used_at"])) for key in listed["data"]] == [
        ("sending", False),
        ("full", True),
    ]
    with pytest.raises(CommandError, match="already exists"):
        create_api_key("--workspace", "shop", "--name", "cron")
    with pytest.raises(CommandError, match=r"--workspace: .*blank"):
        create_api_key("--workspace", " ")
    assert Workspace.objects.count() == 1


def test_the_projects_own_settings_change_nothing(transactional_db, smtp, override, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    api, in_transaction = Api(), []
    monkeypatch.setattr(
        "django_idemmail.delivery.block_list.check",
        lambda _: in_transaction.append(connection.in_atomic_block),
    )
    auth = "django.contrib.auth.middleware"
    override(
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            f"{auth}.AuthenticationMiddleware",
            f"{auth}.LoginRequiredMiddleware",
        ]
    )
    client = Client(enforce_csrf_checks=True, headers=api.headers)
    created(client.post("/v2/emails", RECEIPT, "application/json"))
    assert (set(in_transaction), Email.objects.get().status) == ({False}, "sent")


def test_the_projects_drf_defaults_change_nothing(processes):
    script = f"""
        from django.test import Client
        client = Client(headers={Api().headers!r}, SERVER_NAME="localhost")
        print(client.get("/v2/audiences?format=xml").json()["message"])
        print(client.post("/v2/audiences", "{{}}", "application/json").json()["message"])
        print(client.get("/v2/openapi.json").json()["info"]["title"])
    """
    hostile = {
        "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.BrowsableAPIRenderer"],
        "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.FormParser"],
        "DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.AnonRateThrottle"],
        "DEFAULT_THROTTLE_RATES": {"anon": "1/day"},
        "DEFAULT_VERSIONING_CLASS": "rest_framework.versioning.NamespaceVersioning",
        "EXCEPTION_HANDLER": "builtins.print",
    }
    own_schema = {"TITLE": "Theirs", "SCHEMA_PATH_PREFIX_INSERT": "/theirs"}
    process = processes.script(script, REST_FRAMEWORK=hostile, SPECTACULAR_SETTINGS=own_schema)
    assert output(process).splitlines() == [
        "format: There is no such field.",
        "name: This field is required.",
        "django-idemmail",
    ]


def test_the_backend_and_the_routes_need_no_optional_package(processes):
    script = """
        import sys
        import django_idemmail.accept.batch, django_idemmail.backends
        print("rest_framework" in sys.modules)
        import django_idemmail.urls
        print("drf_spectacular" in sys.modules)
    """
    assert output(processes.script(script)).split() == ["False", "False"]
