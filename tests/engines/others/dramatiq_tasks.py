import django
import dramatiq
from asgiref.sync import sync_to_async
from django.conf import settings
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import AsyncIO

django.setup()
if "django_dramatiq" not in settings.INSTALLED_APPS:
    dramatiq.set_broker(RedisBroker(url=settings.REDIS_URL))
dramatiq.get_broker().add_middleware(AsyncIO())

from tests.engines.others import jobs  # noqa: E402

RETRY = {"max_retries": 1, "min_backoff": 10, "max_backoff": 20}
flaky = dramatiq.actor(jobs.flaky, **RETRY)
steady = dramatiq.actor(jobs.steady)


@dramatiq.actor(**RETRY)
async def flaky_async(subject):
    await sync_to_async(jobs.flaky)(subject)
