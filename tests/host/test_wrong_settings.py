"""A wrong setting is named, and uses up no key."""

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured

from django_idemmail.exceptions import DeliveryFailed
from tests.host.support import history
from tests.settings import BACKEND
from tests.support.mail import HAS_MAILERS, mail_settings, message, send, smtp_service

pytestmark = pytest.mark.django_db


def our_errors():
    return [error for error in checks.run_checks() if error.id.startswith("idemmail")]


@pytest.mark.parametrize("timeout", ["30", -1])
@pytest.mark.parametrize("place", ["project", "service"])
def test_a_timeout_that_no_socket_takes(smtp, override, configure, place, timeout):
    if place == "project":
        override(**mail_settings(host=smtp.host, port=smtp.port, timeout=timeout))
    else:
        configure(SERVICES=[smtp_service(smtp, timeout=timeout)])
    (error,) = our_errors()
    assert error.id == "idemmail.E003"
    assert ("timeout" if HAS_MAILERS or place == "service" else "EMAIL_TIMEOUT") in error.msg
    with pytest.raises(ImproperlyConfigured):
        message(key="k").send()
    assert smtp.connections == 0
    configure(SERVICES=[smtp_service(smtp, timeout=30)])
    assert (send(key="k").replayed, smtp.subjects) == (False, ["Receipt"])
    assert "unknown" not in history()


@pytest.mark.host
def test_the_check_names_email_timeout(site, smtp):
    def scenario():
        return [(error.id, error.msg) for error in our_errors()]

    site.settings.update(EMAIL_BACKEND=BACKEND, EMAIL_HOST=smtp.host, EMAIL_TIMEOUT="30")
    site.settings["MAILERS"] = None
    ((check, text),) = site.run(scenario)
    assert check == "idemmail.E003"
    assert "EMAIL_TIMEOUT" in text


def test_a_port_as_text_works_as_it_does_in_django(smtp, override):
    override(**mail_settings(host=smtp.host, port=str(smtp.port)))
    assert our_errors() == []
    assert (send().status, smtp.subjects) == ("sent", ["Receipt"])


@pytest.mark.parametrize(
    "options",
    [
        {"use_ssl": True, "ssl_certfile": "/nonexistent/client.pem"},
        {"username": "shop", "password": "pässword"},
        {"port": [25]},
    ],
    ids=["certificate", "password", "port"],
)
def test_other_settings_that_fail_before_any_content(smtp, configure, options):
    smtp.login = ("shop", "secret")
    configure(SERVICES=[smtp_service(smtp, **options)])
    with pytest.raises((ImproperlyConfigured, DeliveryFailed, UnicodeError, OSError, TypeError)):
        message(key="k").send()
    assert "unknown" not in history()
    configure(SERVICES=[smtp_service(smtp, username="shop", password="secret")])
    assert (send(key="k").replayed, smtp.subjects) == (False, ["Receipt"])
