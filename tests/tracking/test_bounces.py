import base64
import io
import re

import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection

from django_idemmail.management.commands import record_bounce
from django_idemmail.models import Report
from tests.support.factories import EmailFactory
from tests.support.mail import smtp_service
from tests.support.postfix import BOUNCING_DOMAIN, Postfix
from tests.support.processes import output, wait_until
from tests.tracking.support import ANN, BOB, CARL, fresh, outcomes, sent, suppressed

MESSAGE_ID = "<1798884000.1@Shop.example.com>"
HEADERS = f"From: shop@example.com\nMessage-ID: {MESSAGE_ID}\nSubject: Receipt\n"
REPORT = f"""\
From: MAILER-DAEMON@mail.example.com
Date: Sat, 2 Jan 2027 10:00:00 +0000
Message-ID: <the-reports-own@mail.example.com>
Content-Type: multipart/report; report-type=delivery-status; boundary="b"

--b
Content-Type: text/plain

Your message could not be delivered.
--b
Content-Type: message/delivery-status

Reporting-MTA: dns; mail.example.com

Final-Recipient: rfc822; {ANN}
Action: failed
Status: 5.1.1
Diagnostic-Code: smtp; 550 5.1.1 No such user

--b
Content-Type: text/rfc822-headers

{HEADERS}
--b--
"""


@pytest.fixture
def email(db, configure):
    configure(SUPPRESS_ON=["bounced"])
    return EmailFactory(status="unknown", recipient=ANN, message_id=MESSAGE_ID)


def run(report=b"", *files):
    printed = io.StringIO()
    data = report.encode() if isinstance(report, str) else report
    call_command("record_bounce", *files, stdin=io.BytesIO(data), stdout=printed)
    return printed.getvalue()


WHOLE = REPORT.replace("text/rfc822-headers", "message/rfc822")
FORMS = {
    "plain": REPORT,
    "CRLF": REPORT.replace("\n", "\r\n"),
    "from a mailbox": f"From MAILER-DAEMON Sat Jan  2 10:00:00 2027\n{REPORT}",
    "after a blank line": f"\ufeff\n{REPORT}",
    "whole message": WHOLE.replace(HEADERS, f"{HEADERS}\nThank you."),
    "large message": WHOLE.replace(HEADERS, f"{HEADERS}\n" + f"{'x' * 70}\n" * 50_000),
    "upper case": re.sub(
        r"(?m)^(Action|Final|Content-Type: [mt]e).*", lambda m: m[0].upper(), REPORT
    ),
    "lower case": re.sub(r"(?m)^[\w-]+:", lambda m: m[0].lower(), REPORT),
    "folded": REPORT.replace("; ", ";\n\t")
    .replace("ID: ", "ID:\n ")
    .replace("No such", "No\n  such"),
    "brackets": REPORT.replace(f"rfc822; {ANN}", f"rfc822;<{ANN}>"),
    "comments": REPORT.replace("5.1.1\n", "5.1.1 (bad mailbox)\n").replace(
        "failed", "failed (bad)"
    ),
    "forwarded": REPORT.replace(
        f"Final-Recipient: rfc822; {ANN}",
        f"Original-Recipient: rfc822;{ANN}\nFinal-Recipient: rfc822; {CARL}",
    ),
    "mixed": REPORT.replace("multipart/report", "multipart/mixed"),
    "international": REPORT.replace("message/d", "message/global-d")
    .replace("text/rfc822-", "message/global-")
    .replace("rfc822;", "utf-8;"),
    "encoded headers": REPORT.replace(
        f"\n{HEADERS}",
        f"Content-Transfer-Encoding: base64\n\n{base64.encodebytes(HEADERS.encode()).decode()}",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_reports_as_servers_write_them_are_read_alike(email, form):
    said = f"Standard input: {ANN} bounced, in email {email.pk}. 550 5.1.1 No such user\n"
    assert run(FORMS[form]) == said
    report = email.reports.get()
    assert (report.reporter, report.at.timestamp()) == ("mail.example.com", 1798884000)
    assert (fresh(email).status, suppressed()) == ("sent", [ANN])


NO_BOUNCES = {
    "empty": ("", "not a delivery report"),
    "binary": (bytes(range(256)), "not a delivery report"),
    "auto-reply": (f"Auto-Submitted: auto-replied\nIn-Reply-To: {MESSAGE_ID}\n\nAway", "not a"),
    "forwarded": (f"Content-Type: message/rfc822\n\n{REPORT}", "not a delivery report"),
    "read receipt": (REPORT.replace("delivery-status", "disposition-notification"), "not a"),
    "nested": ("Content-Type: message/rfc822\n\n" * 5000, "nested too deeply"),
    "no action": (REPORT.replace("failed", "pondered"), "no recipient's status"),
    "other address": (REPORT.replace(ANN, CARL), f"went to {CARL}"),
    "no address": (REPORT.replace(ANN, "<>"), "Nothing"),
    "other email": (REPORT.replace("1798884000", "1"), f"went to {ANN}"),
}


@pytest.mark.parametrize("name", NO_BOUNCES)
def test_what_is_no_bounce_of_ours_changes_nothing_and_says_why(email, name):
    report, why = NO_BOUNCES[name]
    said = run(report)
    assert "Nothing recorded" in said
    assert why in said
    assert (fresh(email).status, Report.objects.count(), suppressed()) == ("unknown", 0, [])


def test_a_report_cut_short_anywhere_changes_nothing(email):
    for end in range(0, REPORT.index(MESSAGE_ID) + len(MESSAGE_ID)):
        assert "Nothing recorded" in run(REPORT[:end])
    assert fresh(email).status == "unknown"


@pytest.mark.parametrize(
    ("action", "status", "delivery"),
    [
        ("delayed", "4.4.1", "deferred"),
        ("delivered", "2.0.0", "delivered"),
        ("relayed", "2.0.0", ""),
        ("failed", "4.4.7", "bounced"),
        ("failed", "5.2.2", "bounced"),
        ("failed", "5.7.1", "bounced"),
    ],
)
def test_a_delay_a_full_mailbox_or_a_policy_suppresses_nobody(email, action, status, delivery):
    run(REPORT.replace("failed", action).replace("5.1.1", status))
    assert (fresh(email).status, fresh(email).delivery, suppressed()) == ("sent", delivery, [])


def test_a_servers_text_may_have_any_bytes(email):
    said = run(REPORT.encode().replace(b"No such user", "Büro \x1b[2J".encode() + b"\xff\0"))
    assert email.reports.get().reason.startswith("550 5.1.1 Büro")
    assert "\x1b" not in said


def test_files_that_cannot_be_read_are_named_and_the_rest_recorded(email, tmp_path):
    (tmp_path / "good").write_text(REPORT)
    with open(tmp_path / "large", "wb") as large:
        large.truncate(record_bounce.LARGEST_REPORT + 1)
    with pytest.raises(CommandError, match=r"missing: No such file.*large: .* at most 50 MB"):
        run(b"", *(tmp_path / name for name in ("missing", "large", "good")))
    assert outcomes(email) == {ANN: "bounced"}


def test_a_database_error_asks_the_mail_server_to_try_again(email):
    def down(execute, sql, *rest):
        if "idemmail" in sql:
            raise OperationalError("down")
        return execute(sql, *rest)

    with connection.execute_wrapper(down), pytest.raises(CommandError) as raised:
        run(REPORT)
    assert raised.value.returncode == 75


def test_a_pipe(processes, email):
    command = processes.manage("record_bounce")
    command.stdin.write(REPORT)
    assert "bounced" in output(command)
    assert outcomes(email) == {ANN: "bounced"}


def reports_of(postfix):
    folder = postfix._root / "mail/inbox/new"
    return wait_until(lambda: [p for p in folder.glob("*") if b"delivery-status" in p.read_bytes()])


@pytest.mark.mta
@pytest.mark.parametrize("limit", [50_000, 100], ids=["whole message", "headers only"])
def test_a_bounce_that_postfix_wrote(db, smtp, configure, limit):
    gone = [f"No+One@{BOUNCING_DOMAIN}", f"nobody@{BOUNCING_DOMAIN}"]
    with Postfix(bounce_size_limit=limit) as postfix:
        configure(SERVICES=[smtp_service(postfix)], SUPPRESS_ON=["bounced"])
        email = sent("Grüße", to=[BOB, *gone])
        said = run(b"", *reports_of(postfix))
    assert outcomes(email) == {one.lower(): "bounced" for one in gone}
    assert suppressed() == [one.lower() for one in gone]
    assert said.count("5.1.1 No such user") == 2


@pytest.mark.mta
def test_a_delay_notice_that_postfix_wrote(db, smtp, configure):
    later = f"inline:{{ {{{BOUNCING_DOMAIN} = retry:4.4.1 Try later}} }}"
    timing = dict.fromkeys(("delay_warning_time", "queue_run_delay", "minimal_backoff_time"), "1s")
    with Postfix(transport_maps=later, **timing) as postfix:
        configure(SERVICES=[smtp_service(postfix)], SUPPRESS_ON=["bounced"])
        email = sent(to=[f"ann@{BOUNCING_DOMAIN}"])
        run(b"", *reports_of(postfix))
    assert (fresh(email).delivery, suppressed()) == ("deferred", [])
