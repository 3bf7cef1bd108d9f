"""Under Django's test runner no mail leaves, by any door."""

from datetime import timedelta

import pytest
from django.core import mail
from django.utils import timezone

from django_idemmail.backends import EmailBackend
from tests.api.support import Api, parcel
from tests.support.mail import deliver, mail_settings, message, smtp_service
from tests.support.processes import output

pytestmark = pytest.mark.django_db


@pytest.fixture
def real_service(start_smtp, configure):
    """The project's service. Its backend is locmem, as the test runner left it."""
    server = start_smtp()
    configure(SERVICES=[smtp_service(server)])
    return server


def subjects():
    return [sent.subject for sent in mail.outbox]


@pytest.mark.parametrize("delivery", ["inline", "worker", "celery", "tasks"])
def test_the_apis_mail_is_in_the_outbox(real_service, configure, delivery):
    configure(DELIVERY=delivery)
    api = Api()
    api.add_template()
    assert [api.send("k").status_code, api.send("k").status_code] == [201, 200]
    assert api.send_parcel(number=1).status_code < 300
    assert api.post("/v1/send-batch", {"messages": [parcel(2)]}).status_code == 200
    assert (subjects(), real_service.connections) == (["Receipt", "Parcel 1", "Parcel 2"], 0)


@pytest.mark.parametrize("name", ["dummy", "console", "filebased"])
def test_a_test_that_chooses_another_harmless_backend(real_service, override, name):
    override(**mail_settings(f"django.core.mail.backends.{name}.EmailBackend"))
    assert Api().send().status_code == 201
    assert (subjects(), real_service.connections) == (["Receipt"], 0)


def test_an_http_service_is_not_called(real_service, configure):
    options = {"api_key": "secret", "base_url": f"http://127.0.0.1:{real_service.port}"}
    backend = "django_idemmail.transports.emailit.EmailBackend"
    configure(SERVICES=[{"BACKEND": backend, "OPTIONS": options}], TIMEOUT=1)
    assert Api().send().status_code == 201
    assert (subjects(), real_service.connections) == (["Receipt"], 0)


def test_deliver_emails_fills_the_outbox(real_service, travel):
    assert Api().send(scheduled_at=(timezone.now() + timedelta(hours=1)).isoformat()).json()["id"]
    assert subjects() == []
    travel(7200)
    deliver()
    assert (subjects(), real_service.connections) == (["Receipt"], 0)


@pytest.mark.parametrize("delivery", ["inline", "worker"])
def test_a_backend_that_the_project_builds_itself(real_service, configure, delivery):
    configure(DELIVERY=delivery)
    assert EmailBackend().send_messages([message()]) == 1
    assert (subjects(), real_service.connections) == (["Receipt"], 0)


@pytest.mark.host
def test_manage_py_test(site, smtp):
    site.database.update(ENGINE="django.db.backends.sqlite3", NAME=":memory:", TEST={})
    site.settings["IDEMMAIL"] = {"SERVICES": [smtp_service(smtp)]}
    output(site.processes.manage("test", "tests.host.project.own_tests", **site.settings))
    assert smtp.connections == 0
