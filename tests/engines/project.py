"""The Celery app of a project that knows nothing of this package's own task."""

import asyncio
import os
from pathlib import Path

from celery import Celery, signals
from django.conf import settings
from django.core.mail import send_mail

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")


@signals.worker_process_init.connect
def tell_the_test(**kwargs):
    Path(settings.CHILD_PID_FILE).write_text(str(os.getpid()))


def send_receipt(subject="Receipt"):
    send_mail(subject, "Thank you.", None, ["ann@example.com"])


@app.task
def confirm(subject="Receipt"):
    send_receipt(subject)


@app.task(bind=True)
def confirm_then_retry(task, how="itself"):
    if how == "itself":
        send_receipt()
    else:
        {"eagerly": confirm.apply, "by a call": confirm}[how]()
    if task.request.retries < 2:
        raise task.retry(countdown=0)
    send_receipt("Done")


@app.task(acks_late=True, reject_on_worker_lost=True)
def confirm_then_die(marker):
    send_receipt()
    if not os.path.exists(marker):
        Path(marker).touch()
        os._exit(1)
    send_receipt("Done")


@app.task
def confirm_from_async_code():
    async def confirm_async():
        send_receipt()

    asyncio.run(confirm_async())
