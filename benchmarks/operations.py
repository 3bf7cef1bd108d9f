"""The commands, the functions and the admin's actions, each at two sizes."""

import io
from contextlib import suppress
from email.utils import make_msgid
from functools import partial
from itertools import count as counter
from statistics import median

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db import connection
from django.test import Client

import django_idemmail
from benchmarks.harness import history
from benchmarks.harness.contestants import OURS, OURS_QUEUED, send_messages
from benchmarks.harness.measure import timed
from benchmarks.harness.messages import keyed_receipt, receipt
from benchmarks.harness.processes import measure_alone
from benchmarks.harness.report import Comparison, megabytes
from benchmarks.harness.rounds import one_at_a_time
from benchmarks.harness.sink import Sink
from django_idemmail.models import Email, Report, Suppression, Workspace

SETTINGS = "benchmarks.admin_site.settings"
_ROUNDS = 21
_numbers = counter()


def run(quick):
    scale = 10 if quick else 1
    with Sink() as sink:
        _by_input(sink, 100 // scale)
        _by_history(sink, 20_000 // scale)


def _by_input(sink, small):
    table = Comparison(f"Time for each of {small * 10:,}")
    for case, measure in {
        "`record_bounce`: a report in one call": _many_reports,
        "`record_bounce`: a recipient in one report": _large_report,
        "`record_event()`: a recipient of one email": _events_for_one_email,
        "The admin's Cancel: a selected email": partial(_admin_action, "cancel"),
        "The admin's Resend: a selected email": partial(_admin_action, "resend"),
        "`erase_recipient`: an email of theirs": _erase_own_mail,
        "`erase_recipient`: another's, with its content": _erase_beside_content,
        "`erase_recipient`: another's, with a shared 1 MB file": _erase_beside_file,
    }.items():
        each = []
        for size in (small, small, small * 10, small):
            each.append(measure(sink, size) / size)
            call_command("flush", interactive=False, verbosity=0)
        large = each.pop(2)
        table.costs(case, large, f"ours with {small:,}", median(each), at_most=1.25)


def _by_history(sink, small):
    figures = []
    for size in (small, small * 10):
        history.fill_ours(size, labels=True)
        history.fill_suppressions(size)
        figures.append((_calls(sink), measure_alone(partial(_erase, "customer7@example.com"))))
        call_command("flush", interactive=False, verbosity=0)
    (few, (few_seconds, few_peak)), (many, (seconds, peak)) = figures
    table = Comparison(f"Beside {small * 10:,} emails and as many suppressed addresses")
    beside = f"ours with {small:,}"
    for case in many:
        table.costs(case, many[case], beside, few[case])
    table.costs("`erase_recipient`", seconds, beside, few_seconds, at_most=11)
    table.costs("Its peak memory", peak, beside, few_peak, at_most=1.1, unit=megabytes)


def _calls(sink):
    figures = {"One send": one_at_a_time(OURS, sink=sink, count=100, build=keyed_receipt)}
    with OURS_QUEUED.sending_to(sink.options):
        send_messages(queued := [keyed_receipt() for _ in range(_ROUNDS)])
        for case, call in {
            "`lookup()`": lambda one: django_idemmail.lookup(one.idempotency_key).id,
            "`cancel()`": lambda one: django_idemmail.cancel(one.idemmail_status.id),
            "`resend()`": lambda one: django_idemmail.resend(one.idemmail_status.id),
            "`suppress()`": lambda one: django_idemmail.suppress(one.to[0]),
            "`.about()`": lambda one: list(Email.objects.about(Workspace(pk=7))),
            "`.to()`": lambda one: list(Email.objects.to("customer7@example.com")),
            "`email_health`": lambda one: _health(),
        }.items():
            figures[case] = median(timed(partial(_must_succeed, call, one)) for one in queued)
    return figures


def _must_succeed(call, *args):
    if not call(*args):
        raise AssertionError("A call had no effect.")


def _health():
    printed = io.StringIO()
    with suppress(CommandError):  # The history has unknown mail.
        call_command("email_health", stdout=printed)
    return printed.getvalue()


def _sent(sink, messages):
    for message in messages:
        message.extra_headers["Message-ID"] = make_msgid(domain="example.com")
    with OURS.sending_to(sink.options):
        send_messages(messages)
    sink.take()
    _analyze()
    return messages


def _queue(sink, messages):
    with OURS_QUEUED.sending_to(sink.options):
        send_messages(messages)
    _analyze()


def _analyze():
    if connection.vendor == "postgresql":  # As autovacuum would have.
        connection.cursor().execute("ANALYZE")


def _to_many(count):
    message = receipt()
    message.to = [f"reader{number}@example.com" for number in range(count)]
    return message


def _bounce(message):
    """The path of a report that none of its recipients exists."""
    statuses = "".join(
        f"\nOriginal-Recipient: rfc822; {to}\nFinal-Recipient: rfc822; {to}\nAction: failed\n"
        "Status: 5.1.1\nDiagnostic-Code: smtp; 550 5.1.1 No such user\n"
        for to in message.to
    )
    path = settings.SCRATCH / f"bounce-{next(_numbers)}.eml"
    path.write_text(
        "Content-Type: multipart/report; boundary=b\n\n"
        f"--b\nContent-Type: message/delivery-status\n\nReporting-MTA: dns; mx\n{statuses}\n"
        "--b\nContent-Type: text/rfc822-headers\n\n"
        f"Message-ID: {message.extra_headers['Message-ID']}\n\n--b--\n"
    )
    return path


def _recording(count, work):
    seconds = timed(work)
    if Report.objects.count() != count:
        raise AssertionError("Not every outcome was recorded.")
    return seconds


def _record_bounces(count, messages):
    files = list(map(_bounce, messages))
    return _recording(count, partial(call_command, "record_bounce", *files, verbosity=0))


def _many_reports(sink, count):
    return _record_bounces(count, _sent(sink, [receipt() for _ in range(count)]))


def _large_report(sink, count):
    return _record_bounces(count, _sent(sink, [_to_many(count)]))


def _events_for_one_email(sink, count):
    (message,) = _sent(sink, [_to_many(count)])
    record = partial(django_idemmail.record_event, "delivered", id=message.idemmail_status.id)
    return _recording(count, lambda: [record(recipient=to) for to in message.to])


def _admin_action(name, sink, count):
    _queue(sink, [keyed_receipt() for _ in range(count)])
    client = Client()
    client.force_login(User.objects.create(username="admin", is_staff=True, is_superuser=True))

    def act(action):
        page = "/admin/django_idemmail/email/"
        everything = {"action": action, "select_across": 1, "index": 0, "_selected_action": "1"}
        asked = client.post(page, everything).context_data
        client.post(asked["target"], {"seen": asked["seen"]})

    with OURS_QUEUED.sending_to(sink.options):
        if name == "resend":
            act("cancel")
        seconds = timed(partial(act, name))
    if Email.objects.filter(status="queued" if name == "resend" else "canceled").count() != count:
        raise AssertionError("The action left some mail out.")
    return seconds


def _erase(address):
    call_command("erase_recipient", address, interactive=False, verbosity=0)
    if Email.objects.to(address).exists() or Suppression.objects.filter(address=address).exists():
        raise AssertionError("The address is still there.")


def _erase_own_mail(sink, count):
    messages = [receipt() for _ in range(count)]
    for message in messages:
        message.to = ["ann@example.com"]
    _sent(sink, messages)
    return timed(partial(_erase, "ann@example.com"))


def _erase_beside_content(sink, count):
    _queue(sink, [receipt() for _ in range(count)])
    return timed(partial(_erase, "ann@example.com"))


def _erase_beside_file(sink, count):
    messages, file = [receipt() for _ in range(count)], bytes(range(256)) * 4096
    for message in messages:
        message.attach("terms.pdf", file, "application/pdf")
    _queue(sink, messages)
    return timed(partial(_erase, "ann@example.com"))
