"""Each of these fails if Django changes something that it does not document, and we use."""

import ast
import inspect
import smtplib
from pathlib import Path

import django
import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.contrib.auth.models import User
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends import base, smtp
from django.db import connection, transaction
from django.db.models.signals import post_save
from django.dispatch import Signal

import django_idemmail
from django_idemmail import private

PACKAGE = Path(django_idemmail.__file__).parent
DOCUMENTED = {"_meta", "_state", "_default_manager", "_base_manager"}
# Of Python, DRF and botocore.
NOT_DJANGOS = {"_getframe", "_request", "_declared_fields", "_config"}


def test_no_other_module_uses_a_private_name():
    found = {
        (path.name, node.attr)
        for path in PACKAGE.rglob("*.py")
        if path.name != "private.py"
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.startswith("__")
        and node.attr not in DOCUMENTED | NOT_DJANGOS
        and not (isinstance(node.value, ast.Name) and node.value.id in ("self", "cls"))
        and ast.unparse(node.value) != "super()"
    }
    assert found == set()


@pytest.mark.django_db
def test_the_transaction_around_a_test_is_told_from_the_callers():
    with transaction.atomic():
        assert private.atomic_blocks(connection) == [True, False]
        transaction.on_commit(print)
        assert private.commit_hooks(connection) == 1


def test_a_commit_hook_can_be_put_first(transactional_db):
    ran = []
    with transaction.atomic():
        transaction.on_commit(lambda: ran.append("theirs"))
        transaction.on_commit(lambda: ran.append("ours"))
        private.put_last_commit_hook_first(connection)
    assert ran == ["ours", "theirs"]


@pytest.mark.django_db
def test_a_connection_has_what_we_ask_of_it():
    assert (connection.in_atomic_block, connection.needs_rollback) == (True, False)
    assert (connection.autocommit, connection.is_usable()) == (False, True)
    with connection.wrap_database_errors:
        connection.validate_no_broken_transaction()
    own = {"sqlite": "is_in_memory_db", "postgresql": "pool", "mysql": "isolation_level"}
    assert hasattr(connection, own[connection.vendor])


@pytest.mark.django_db
def test_a_new_password_shows_while_it_is_saved():
    user, seen = User.objects.create_user("ann"), []

    def receiver(instance, **kwargs):
        seen.append(private.is_changing_password(instance))

    post_save.connect(receiver, sender=User)
    user.set_password("new")
    user.save()
    user.save()
    post_save.disconnect(receiver, sender=User)
    assert seen == [True, False]


def test_a_failed_login_leaves_its_connection_where_we_close_it(start_smtp):
    server = start_smtp(login=("ann", "right"))
    options = {"alias": "test"} if django.VERSION >= (6, 1) else {}
    backend = smtp.EmailBackend(server.host, server.port, "ann", "wrong", **options)
    with pytest.raises(smtplib.SMTPAuthenticationError):
        backend.open()
    assert private.half_open_connection(backend).sock
    backend.close()


@pytest.mark.skipif(django.VERSION < (6, 1), reason="MAILERS came with Django 6.1")
def test_a_backend_can_be_told_to_ignore_options():
    assert private.IGNORED_OPTIONS in inspect.signature(base.BaseEmailBackend).parameters


def test_every_method_that_builds_mime_is_known():
    own = {name for name in dir(EmailMultiAlternatives) if name[0] == "_" and name[1] != "_"}
    assert {"message", *own} == set(private.MIME_BUILDERS)


def test_an_asgi_requests_tasks_and_threads_share_one_object():
    async def request():
        async with ThreadSensitiveContext():
            return private.asgi_request(), await sync_to_async(private.asgi_request)()

    (one, same), (other, _) = async_to_sync(request)(), async_to_sync(request)()
    assert one is same
    assert one is not other
    assert private.asgi_request() is None


def test_the_steps_of_djangos_smtp_backend():
    source = inspect.getsource(smtp.EmailBackend)
    steps = private.SMTP_STEPS if django.VERSION >= (6, 0) else private.SMTP_STEPS[:1]
    assert [name for name in steps if f"self.{name}(" not in source] == []


def test_a_signals_receivers_can_be_called_one_by_one():
    async def coroutine(**kwargs):
        return "second"

    def plain(**kwargs):
        return "first"

    signal = Signal()
    signal.connect(coroutine)
    signal.connect(plain)
    signal.connect(lambda **kwargs: "another sender's", sender=int, weak=False)
    assert [receiver() for receiver in private.receivers(signal, str)] == ["first", "second"]
