"""A guessed key holds back a repeat, unless two different visitors caused the two sends."""

import logging
import time
from collections import Counter
from functools import partial
from itertools import pairwise

import pytest
import requests
import time_machine
from asgiref.sync import async_to_sync
from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import AsyncClient, Client

from django_idemmail.models import Email, IdempotencyKey
from django_idemmail.signals import email_sent
from tests.host.support import DEADLINE, URLS, assert_history, history
from tests.support.mail import message, send

pytestmark = pytest.mark.django_db

YES = {"answer": "Yes"}
PASSWORDS = ["first-Pass-1", "second-Pass-2", "third-Pass-3"]


@pytest.fixture(autouse=True)
def _project(override, smtp):
    override(ROOT_URLCONF=URLS)


def visitor(client=Client, authorization=None, **cookies):
    """A function that posts as that visitor."""
    browser = client()
    browser.cookies.load(cookies)
    post = async_to_sync(browser.post) if client is AsyncClient else browser.post
    return partial(post, headers={"Authorization": authorization} if authorization else {})


def answer(*visitors, path="/poll"):
    for post in visitors:
        assert post(path, YES).status_code == 302


def same_answer_outside_a_request():
    return send("New answer", "Yes")


@pytest.mark.host
@pytest.mark.parametrize("server", ["gunicorn", "uvicorn"])
@pytest.mark.parametrize("atomic", [False, True], ids=["autocommit", "atomic"])
def test_three_visitors_answer_a_form_alike(site, smtp, server, atomic):
    site.database["ATOMIC_REQUESTS"] = atomic
    url = f"{getattr(site, server)()}/poll"
    for _ in range(3):
        with requests.Session() as browser:
            form = YES | {"csrfmiddlewaretoken": browser.get(url, timeout=DEADLINE).text}
            for _double_click in range(2):
                response = browser.post(url, form, allow_redirects=False, timeout=DEADLINE)
                assert response.status_code == 302
    assert smtp.subjects == ["New answer"] * 3
    assert_history(sent=3)


@pytest.mark.parametrize("client", [Client, AsyncClient])
@pytest.mark.parametrize("known_by", ["sessionid", "csrftoken", "authorization"])
def test_each_visitor_is_heard_once(smtp, client, known_by):
    ann, bob, eve = (visitor(client, **{known_by: letter * 32}) for letter in "abe")
    answer(ann, ann, bob, ann, eve, bob, eve)
    assert (len(smtp.received), history()) == (3, {"sent": 3})


def test_cookies_are_known_by_the_projects_names(smtp, override):
    override(SESSION_COOKIE_NAME="shop", CSRF_COOKIE_NAME="form")
    answer(*(visitor(**{name: letter * 32}) for name in ("shop", "form") for letter in "ab"))
    assert len(smtp.received) == 4


def test_other_cookies_make_no_new_visitor(smtp):
    answer(visitor(csrftoken="a" * 32, seen="1"), visitor(csrftoken="a" * 32, seen="2"))
    assert len(smtp.received) == 1


def test_requests_of_nobody_in_particular_are_repeats(smtp):
    answer(visitor(seen="1"), visitor(seen="2"))
    assert len(smtp.received) == 1


def test_nobody_in_particular_repeats_a_visitor(smtp):
    answer(visitor(csrftoken="a" * 32), visitor())
    assert same_answer_outside_a_request().replayed
    assert len(smtp.received) == 1


def test_a_visitor_repeats_nobody_in_particular(smtp):
    same_answer_outside_a_request()
    answer(visitor(csrftoken="a" * 32))
    assert len(smtp.received) == 1


def test_a_visitor_is_forgotten_when_the_request_ends(smtp):
    answer(visitor(csrftoken="a" * 32))
    assert visitor(csrftoken="b" * 32)("/page").status_code == 200
    assert same_answer_outside_a_request().replayed


def test_a_named_key_holds_for_all_visitors(smtp):
    answer(visitor(csrftoken="a" * 32), visitor(csrftoken="b" * 32), path="/poll?key=k")
    assert len(smtp.received) == 1


def test_a_visitors_credentials_are_not_stored(smtp):
    secret = "s3cret" * 5 + "xx"
    answer(visitor(authorization=f"Bearer {secret}", sessionid=secret, csrftoken=secret))
    stored = [*Email.objects.values_list(), *IdempotencyKey.objects.values_list()]
    assert len(stored) >= 2
    assert secret not in repr(stored)


def ann():
    return User.objects.create_user("ann", "ann@example.com", PASSWORDS[0])


def test_two_password_changes_give_two_notices(smtp, client):
    client.force_login(ann())
    for old, new in pairwise(PASSWORDS):
        form = {"old_password": old, "new_password1": new, "new_password2": new}
        assert client.post("/password", form).status_code == 302
    assert smtp.subjects == ["Your password was changed"] * 2


@pytest.mark.host
def test_two_password_changes_with_allauth_and_with_djoser(site, smtp):
    def scenario():
        call_command("migrate", verbosity=0)
        user = ann()
        token = apps.get_model("authtoken", "Token").objects.create(user=user)
        app = Client(headers={"Host": "localhost", "Authorization": f"Token {token.key}"})
        statuses = []
        for old, new in pairwise(PASSWORDS):
            form = {"current_password": old, "new_password": new}
            statuses.append(app.post("/auth/users/set_password/", form).status_code)
        browser = Client(headers={"Host": "localhost"})
        browser.force_login(User.objects.get())
        with time_machine.travel(time.time(), tick=False):  # Its notice tells the minute.
            for old, new in pairwise(reversed(PASSWORDS)):
                form = {"oldpassword": old, "password1": new, "password2": new}
                statuses.append(browser.post("/accounts/password/change/", form).status_code)
        return statuses

    site.use_empty_database()
    extra_apps = ["allauth", "allauth.account", "djoser", "rest_framework.authtoken"]
    authentication = ["rest_framework.authentication.TokenAuthentication"]
    site.settings.update(
        ROOT_URLCONF="tests.host.project.account_urls",
        INSTALLED_APPS=[*settings.INSTALLED_APPS, *extra_apps],
        MIDDLEWARE=[*settings.MIDDLEWARE, "allauth.account.middleware.AccountMiddleware"],
        REST_FRAMEWORK={"DEFAULT_AUTHENTICATION_CLASSES": authentication},
        ACCOUNT_EMAIL_NOTIFICATIONS=True,
        DJOSER={"PASSWORD_CHANGED_EMAIL_CONFIRMATION": True},
    )
    assert site.run(scenario) == [204, 204, 302, 302]
    assert list(Counter(smtp.subjects).values()) == [2, 2]


@pytest.mark.parametrize(("key", "level"), [(None, logging.WARNING), ("k", logging.INFO)])
def test_each_repeat_is_logged(smtp, caplog, key, level):
    original = send(key=key)
    with caplog.at_level(logging.INFO, "django_idemmail"):
        caplog.clear()
        assert [send(key=key).replayed for _ in range(2)] == [True, True]
    assert [record.levelno for record in caplog.records] == [level, level]
    assert str(original.id) in caplog.text


def test_key_function_can_say_always_send(smtp, configure):
    configure(KEY_FUNCTION=lambda sent: False if sent.subject == "Alarm" else None)
    for subject in ("Alarm", "Receipt") * 2:
        send(subject)
    assert smtp.subjects == ["Alarm", "Receipt", "Alarm"]


def test_a_receivers_mail_is_retried_and_in_history(smtp, connect):
    connect(email_sent, lambda result, **kwargs: result.key == "k" and message("Copy").send())
    smtp.fail("DOT", "451 try again", matching="Copy")
    send(key="k")
    assert (smtp.subjects, history()) == (["Receipt", "Copy"], {"sent": 2})


def test_a_receiver_that_answers_every_email_comes_to_an_end(smtp, connect):
    connect(email_sent, lambda result, **kwargs: message(f"Copy of {result.id}").send())
    send()
    assert 2 <= len(smtp.received) <= 10
