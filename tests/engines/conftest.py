import django
import pytest

from tests.support.redis import RedisServer

TASKS_PACKAGE = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
IMMEDIATE = {"BACKEND": f"{TASKS_PACKAGE}.backends.immediate.ImmediateBackend"}


@pytest.fixture(autouse=True)
def _only_task_keys(smtp, configure):
    configure(CONTENT_WINDOW=0)


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server
