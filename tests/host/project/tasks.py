from celery import Celery
from celery.exceptions import SoftTimeLimitExceeded

from tests.support.mail import send

app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")


@app.task(
    name="confirm", soft_time_limit=3, autoretry_for=[SoftTimeLimitExceeded], default_retry_delay=0
)
def confirm(subject, key):
    send(subject, key=key)
