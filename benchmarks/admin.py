"""The admin's pages over a million emails and as many keys, beside django-post-office's."""

from functools import partial

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from post_office.models import Email as Theirs

from benchmarks.harness import history
from benchmarks.harness.measure import interleave, timed
from benchmarks.harness.report import Comparison, Table, duration
from django_idemmail.keys.derive import Key
from django_idemmail.models import Email

SETTINGS = "benchmarks.admin_site.settings"
OURS, THEIRS = "/admin/django_idemmail/", "/admin/post_office/email/"
PEER = "post-office"
FILTERS = {
    "Failed": "status=failed",
    "Sent": "status=sent",
    "Canceled: none": "status=canceled",
    "Overdue": "status=overdue",
    "The last 7 days": "when=7",
    "The main service": "service=smtp",
    "A service that took no mail": "service=spare",
    "A service that took only the oldest mail": "service=former",
    "Explicit keys": "kind=explicit",
    "Task keys: none": "kind=task",
    "No workspace": "workspace=none",
    "A workspace with no mail": "workspace=1",
    "Repeated": "repeated=yes",
    "Repeated with other content: none": "repeated=differed",
    "Never repeated": "repeated=no",
    "Normal priority": "priority=normal",
    "Low priority: an old newsletter": "priority=low",
    "High priority: none": "priority=high",
    "A tag that nearly all have": "tag=receipt",
    "An old newsletter's tag": "tag=sale",
    "A tag that only the oldest has": "tag=launch",
    "About one object": "about=django_idemmail.workspace:7",
    "Failed, at a service that took no mail": "status=failed&service=spare",
}


def run(quick):
    count = 50_000 if quick else 1_000_000
    fill(count)
    measure(count, rounds=5 if quick else 11)


def fill(count):
    history.fill_ours(count, labels=True)
    history.fill_lasting_keys(count)
    history.fill_suppressions(count // 10)
    history.fill_post_office(count)
    Theirs.objects.filter(pk__lte=count // 50).update(subject="Our winter sale")
    for share, values in [(10, {"service": "former"}), (50, {"subject": "Our winter sale"})]:
        edge = Email.objects.order_by("created_at")[count // share].created_at
        Email.objects.filter(created_at__lt=edge).update(**values)
    if connection.vendor == "postgresql":
        connection.cursor().execute(f"VACUUM ANALYZE {Email._meta.db_table}")


def measure(count, rounds):
    client = Client()
    client.force_login(
        User.objects.get_or_create(username="admin", is_staff=True, is_superuser=True)[0]
    )
    medians = partial(_medians, client, rounds=rounds)
    # Its subject and key hold the same number, so each admin can be asked for the same email.
    email = Email.objects.filter(key_kind="explicit", status="sent").order_by("created_at")[
        count // 20
    ]
    email.key_digest = Key.explicit(email.key, None).digest  # SQL could only make one up.
    email.save(update_fields=["key_digest"])

    table = Comparison(f"The admin with {count:,} emails")
    ours, theirs, overview = medians(
        (f"{OURS}email/", "Your order"), (THEIRS, "Your order"), (f"{OURS}overview/", "Sent")
    )
    table.costs("List", ours, PEER, theirs, at_most=1)
    table.costs("Overview", overview, "our list", ours, at_most=2)
    number = email.subject.split()[-1]
    for case, our_term, their_term, expected in [
        ("Search by recipient", email.recipient, email.recipient, email.subject),
        ("Search by key", email.key, number, email.subject),
        ("Search by id", email.pk, number, email.subject),
        ("Search by recipient, no hit", "nobody@example.com", "nobody@example.com", "0 results"),
        ("Search by key, no hit", "refund-7", "refund-7", "0 results"),
        ("Search by subject", email.subject, email.subject, email.subject),
        ("Search by subject, no hit", "Your refund 7", "Your refund 7", "0 results"),
        ("Search by a subject that all have", "Your order", "Your order", "Your order"),
        ("Search by an old newsletter's subject", "winter sale", "winter sale", "winter sale"),
        ("Search for part of a word", f"contains: {number}", number, email.subject),
    ]:
        ours, theirs = medians(
            (f"{OURS}email/?q={our_term}", expected), (f"{THEIRS}?q={their_term}", expected)
        )
        table.faster(case, ours, PEER, theirs, at_least=_target(case))

    table = Comparison("Filters")
    for case, query in FILTERS.items():
        filtered, plain = medians((f"{OURS}email/?{query}", ""), (f"{OURS}email/", ""))
        table.costs(case, filtered, "our list", plain, at_most=2)

    table = Table("Each of our pages", "Page", "Time", "Queries")
    for name, page in [
        ("Overview", "overview/"),
        ("List", "email/"),
        ("One email", f"email/{email.pk}/change/"),
        ("Search by a tag that nearly all have", "email/?q=receipt"),
        ("Search by an old newsletter's tag", "email/?q=sale"),
        ("Keys", "idempotencykey/"),
        ("Keys of one kind", "idempotencykey/?kind=explicit"),
        ("Suppressed addresses", "suppression/"),
        ("Search for one of them", "suppression/?q=gone7@example.net"),
    ]:
        table.row(name, duration(*medians((OURS + page, ""))), _queries(client, OURS + page))


def _target(case):
    return None if "part of" in case else 10 if "subject" in case else 5


def _medians(client, *pages, rounds):
    """Each page is a URL and some text that it must hold. A first, untimed load checks that."""
    for url, expected in pages:
        response = client.get(url)
        if response.status_code != 200 or expected not in response.text:
            raise AssertionError(f"{url} does not show {expected!r}.")
    loads = {url: partial(timed, partial(client.get, url)) for url, _ in pages}
    return list(interleave(loads, rounds).values())


def _queries(client, url):
    made = []

    def note(execute, sql, *args):
        made.append(sql)
        return execute(sql, *args)

    with connection.execute_wrapper(note):
        client.get(url)
    return len(made)
