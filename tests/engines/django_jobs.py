from asgiref.sync import sync_to_async
from django.core.mail import send_mail

from django_idemmail.delivery.engines.tasks import task


def send_receipt():
    send_mail("Receipt", "Thank you.", None, ["ann@example.com"])


@task
def confirm():
    send_receipt()


@task
def confirm_then_fail():
    send_receipt()
    raise RuntimeError("The shop is closed.")


@task
async def confirm_async():
    await sync_to_async(send_receipt)()
    send_receipt()


@task
def confirm_through_a_child():
    confirm.using(backend="immediate").enqueue()
    send_receipt()
