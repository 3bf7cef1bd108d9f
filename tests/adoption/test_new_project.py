import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import django
import pytest
import requests

from tests.adoption.project import ENVIRONMENT, Project, run
from tests.support.documents import code_blocks
from tests.support.processes import ROOT, wait_until

pytestmark = pytest.mark.adoption

UV = os.environ.get("UV") or shutil.which("uv")
SAME_DJANGO = "django=={}.{}.*".format(*django.VERSION)
README_EXAMPLE = code_blocks("README.md")[-1]
ADMIN_PAGES = """
    from django.contrib.auth import get_user_model
    from django.test import Client
    from django_idemmail.models import Email
    users = get_user_model()
    browser = Client(headers={"host": "localhost"})
    browser.force_login(users.objects.create(is_staff=True, is_superuser=True))
    for page in ["", "email/", f"email/{Email.objects.first().pk}/change/", "idempotencykey/"]:
        print(browser.get(f"/admin/django_idemmail/{page}").status_code, end=" ")
"""


def environment(folder, *requirements):
    run(UV, "venv", "--python", sys.executable, folder)
    run(UV, "pip", "install", "--python", folder, SAME_DJANGO, *requirements, cwd=folder)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def python(tmp_path_factory, wheel):
    others = ["django-allauth", "django-anymail", "uvicorn"]
    return environment(tmp_path_factory.mktemp("venv"), wheel, *others)


@pytest.fixture
def server(start_smtp):
    return start_smtp()


@pytest.fixture
def project(python, tmp_path, server):
    return Project(python, tmp_path, server)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_following_the_readme(source, wheel, tmp_path_factory, tmp_path, server):
    requirement = wheel if source == "wheel" else f"git+{ROOT.as_uri()}"
    project = Project(environment(tmp_path_factory.mktemp("venv"), requirement), tmp_path, server)
    assert "no issues" in project.manage("check")
    project.manage("migrate")
    assert project.shell(README_EXAMPLE) == "True"
    for line in code_blocks("README.md", "crontab")[0].splitlines():
        project.manage(line.split()[-1])
    assert server.subjects == ["Your receipt"]
    assert project.shell(ADMIN_PAGES) == "200 200 200 200"
    assert project.manage("findstatic", "django_idemmail")
    assert "No changes" in project.manage("makemigrations", "--check")


@pytest.mark.parametrize("atomic_requests", [False, True])
def test_allauth_sign_up_and_resets(project, server, atomic_requests):
    settings = f"""
        INSTALLED_APPS += ["allauth", "allauth.account"]
        MIDDLEWARE += ["allauth.account.middleware.AccountMiddleware"]
        ACCOUNT_SIGNUP_FIELDS = ["email*", "username*", "password1*"]
        DATABASES["default"]["ATOMIC_REQUESTS"] = {atomic_requests}
    """
    project.add("mysite/settings.py", settings)
    urls = "from django.urls import include\nurlpatterns += [path('', include('allauth.urls'))]"
    project.add("mysite/urls.py", urls)
    project.manage("migrate")
    visits = """
        import time
        from django.test import Client
        from django_idemmail.models import Email
        post = lambda url, **form: Client(headers={"host": "localhost"}).post(url, form)
        post("/signup/", username="ann", email="ann@example.com", password1="correct horse 9")
        for _ in range(2):
            post("/password/reset/", email="ann@example.com")
            time.sleep(1.1)  # Reset tokens change by the second.
        print(*Email.objects.values_list("status", "content"))
    """
    assert project.shell(visits) == " ".join(["('sent', None)"] * 3)
    assert ["Reset" in subject for subject in server.subjects] == [False, True, True]


def test_anymail_as_the_service(project):
    requests_seen = []

    class Mailgun(BaseHTTPRequestHandler):
        def do_POST(self):
            requests_seen.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"id": "<1@example.com>", "message": "Queued. Thank you."}')

    with HTTPServer(("127.0.0.1", 0), Mailgun) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        settings = f"""
            DEFAULT_FROM_EMAIL = "shop@example.com"
            ANYMAIL = {{
                "MAILGUN_API_KEY": "key",
                "MAILGUN_API_URL": "http://127.0.0.1:{service.server_port}/v3",
            }}
            IDEMMAIL = {{"SERVICES": [{{"BACKEND": "anymail.backends.mailgun.EmailBackend"}}]}}
        """
        project.add("mysite/settings.py", settings)
        project.manage("migrate")
        assert project.shell(README_EXAMPLE) == "True"
        service.shutdown()
    assert len(requests_seen) == 1


def test_asgi_views_and_the_api(project, server):
    urls = """
        from django.core.mail import send_mail
        from django.http import HttpResponse
        from django.urls import include
        from django_idemmail import idempotency_scope

        def in_a_thread(request):
            return HttpResponse(send_mail("Sync", "Body", None, ["ann@example.com"]))

        @idempotency_scope(order=1)
        async def on_the_loop(request):
            return HttpResponse(send_mail("Async", "Body", None, ["ann@example.com"]))

        urlpatterns += [
            path("sync", in_a_thread),
            path("async", on_the_loop),
            path("", include("django_idemmail.urls")),
        ]
    """
    project.add("mysite/urls.py", urls)
    project.manage("migrate")
    key = project.manage("create_api_key", "--workspace", "shop").strip()
    email = {"from": "shop@example.com", "to": "ann@example.com", "subject": "API", "text": "Hi"}
    with socket.create_server(("127.0.0.1", 0)) as listener, requests.Session() as client:
        command = [project.python, "-m", "uvicorn", "--fd", str(listener.fileno())]
        uvicorn = subprocess.Popen(
            [*command, "mysite.asgi:application"],
            cwd=project.root,
            env=ENVIRONMENT,
            pass_fds=[listener.fileno()],
        )
        client.trust_env = False
        client.headers.update({"Authorization": f"Bearer {key}", "Idempotency-Key": "k"})
        site = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            for status in (201, 200):
                assert client.get(f"{site}/sync", timeout=60).text == "1"
                assert client.get(f"{site}/async", timeout=60).text == "1"
                assert (
                    client.post(f"{site}/v2/emails", json=email, timeout=60).status_code == status
                )
            wait_until(lambda: "API" in server.subjects)
        finally:
            uvicorn.terminate()
            uvicorn.wait()
    assert sorted(server.subjects) == ["API", "Async", "Sync"]


def test_a_router_and_a_custom_user_model(project, server):
    router = """
        class Router:
            def db_for_write(self, model, **hints):
                return "mail" if model._meta.app_label == "django_idemmail" else None

            db_for_read = db_for_write

            def allow_migrate(self, db, app_label, **hints):
                return (db == "mail") == (app_label == "django_idemmail")
    """
    user = """
        import uuid
        from django.contrib.auth.models import AbstractBaseUser, PermissionsMixin
        from django.db import models

        class Person(AbstractBaseUser, PermissionsMixin):
            id = models.UUIDField(primary_key=True, default=uuid.uuid4)
            email = models.EmailField(unique=True)
            is_staff = models.BooleanField(default=False)
            USERNAME_FIELD = "email"
    """
    settings = """
        INSTALLED_APPS += ["people"]
        AUTH_USER_MODEL = "people.Person"
        DATABASES["mail"] = {**DATABASES["default"], "NAME": BASE_DIR / "mail.sqlite3"}
        DATABASE_ROUTERS = ["mysite.router.Router"]
    """
    project.add("mysite/router.py", router)
    project.add("people/__init__.py", "")
    project.add("people/models.py", user)
    project.add("mysite/settings.py", settings)
    project.manage("makemigrations", "people")
    for database in ("default", "mail"):
        project.manage("migrate", "--database", database)
    assert project.shell(README_EXAMPLE) == "True"
    project.manage("create_api_key", "--workspace", "shop")
    for command in ("deliver_emails", "purge_idempotency_keys", "email_health"):
        project.manage(command)
    assert project.shell(ADMIN_PAGES) == "200 200 200 200"
    assert len(server.received) == 1
