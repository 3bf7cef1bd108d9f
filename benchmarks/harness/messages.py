"""The mail of a shop: 1 KB of text and 3 KB of HTML, each to another customer."""

import itertools
import random

from django.core.mail import EmailMultiAlternatives

_ENGLISH = (
    "thank you for your order we have packed the parcel and it leaves our warehouse today with "
    "an invoice receipt tracking number delivery address payment card total returns are free"
)
_CZECH_AND_JAPANESE = "děkujeme za vaši objednávku zásilka již míří k vám ご注文 ありがとう 発送"
_numbers = itertools.count()


def _bodies(vocabulary):
    choose = random.Random(0).choices
    lines = [" ".join(choose(vocabulary.split(), k=10)) for _ in range(45)]
    rows = (f'<tr><td class="line">{line}</td></tr>\n' for line in lines[16:])
    return "\n".join(lines[:16]), f"<table>\n{''.join(rows)}</table>"


TEXT, HTML = _bodies(_ENGLISH)
_FOREIGN_TEXT, _FOREIGN_HTML = _bodies(_CZECH_AND_JAPANESE)


def fresh_numbers(count):
    """Order numbers that no message has had, for another process to use."""
    return list(itertools.islice(_numbers, count))


def receipt(number=None):
    number = next(_numbers) if number is None else number
    return EmailMultiAlternatives(
        f"Your order {number}",
        f"Order {number}\n{TEXT}",
        to=[f"buyer{number}@example.com"],
        alternatives=[(f"<h1>Order {number}</h1>\n{HTML}", "text/html")],
    )


def keyed_receipt(number=None):
    message = receipt(number)
    message.idempotency_key = f"receipt-{message.subject.split()[-1]}"
    return message


def foreign_receipt():
    number = next(_numbers)
    return EmailMultiAlternatives(
        f"Vaše objednávka č. {number} ご注文",
        f"Objednávka {number}\n{_FOREIGN_TEXT}",
        "Železářství Novák <shop@example.com>",
        [f"Jiří Dvořák <buyer{number}@example.com>"],
        alternatives=[(f"<h1>Objednávka {number}</h1>\n{_FOREIGN_HTML}", "text/html")],
    )
