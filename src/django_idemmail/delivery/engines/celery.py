from celery import shared_task

from django_idemmail import clock
from django_idemmail.delivery import handoff

# Brokers take back a message that a worker has kept for 30 minutes (RabbitMQ, SQS) or for an hour
# (Redis). A task that comes early only enqueues the next.
LONGEST_DELAY = 25 * clock.MINUTE


@shared_task(
    name="django_idemmail.deliver", ignore_result=True, acks_late=True, reject_on_worker_lost=True
)
def deliver(ids: list[str]) -> None:
    handoff.run(ids)


def enqueue(ids: list[str], delay: float) -> None:
    if not delay:
        deliver.apply_async([ids])
    elif not deliver.app.conf.task_always_eager:
        deliver.apply_async([ids], countdown=min(delay, LONGEST_DELAY))
