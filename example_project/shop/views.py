from django.core.mail import EmailMultiAlternatives
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from example_project.shop.models import Order


def send_confirmation(order: Order) -> None:
    message = EmailMultiAlternatives(
        f"{order} is confirmed", f"Thank you. {order} ships tomorrow.", to=[order.customer]
    )
    html = format_html("<h1>Thank you</h1><p>{} ships tomorrow.</p>", order)
    message.attach_alternative(html, "text/html")
    message.idempotency_key = f"order-{order.number}-confirmation"  # The only line that is new.
    message.send()


@require_POST
@transaction.atomic
def confirm(request: HttpRequest, number: int) -> HttpResponse:
    order = get_object_or_404(Order, number=number)
    order.confirmed = True
    order.save()
    send_confirmation(order)
    if request.POST.get("card") == "declined":
        transaction.set_rollback(True)
        return HttpResponse("Your card was declined.", status=402)
    return HttpResponse("Thank you.")
