import re
from importlib.util import find_spec
from pathlib import Path

import anymail
import pytest

from django_idemmail.transports import labels
from tests.providers.server import drop
from tests.support.factories import EmailFactory
from tests.support.mail import DJANGO_SMTP, SMTP, smtp_service
from tests.tracking import webhooks
from tests.tracking.support import ANN, BOB, fresh, lost, outcomes, sent, suppressed
from tests.tracking.webhooks import METADATA_IN_REQUEST, PAYLOADS, REASON, SMTP_HOSTS, Happening


def each(names):
    """Two of them run by default."""
    default = ("postmark", "sendgrid")
    return [pytest.param(n, marks=() if n in default else pytest.mark.providers) for n in names]


@pytest.fixture
def post(db, client, override, configure):
    configure(SUPPRESS_ON=["bounced", "complained"], RETRY=False)
    override(
        ROOT_URLCONF=webhooks.__name__,
        ANYMAIL=webhooks.anymail_settings(),
        ALLOWED_HOSTS=["testserver"],
    )

    def deliver(name, kind, to=ANN, id="1", metadata=None, **options):
        happening = Happening(kind, to, id, metadata or {})
        return webhooks.post(client, name, happening, **options).status_code

    return deliver


@pytest.fixture
def api(use):
    def set_up(name):
        if name == "amazon_ses" and not find_spec("boto3"):
            pytest.skip("needs the group `providers`")
        return use(name, backup=False)

    return set_up


@pytest.fixture
def pose_as(monkeypatch):
    """Have the server on loopback count as a provider's host."""

    def set_up(host):
        (header,) = (h for pattern, h in labels.SMTP_HEADERS.items() if re.fullmatch(pattern, host))
        monkeypatch.setitem(labels.SMTP_HEADERS, re.escape("127.0.0.1"), header)

    return set_up


def test_every_webhook_of_anymails_is_tried():
    modules = {path.stem for path in Path(anymail.__file__).parent.glob("webhooks/[a-z]*.py")}
    assert modules - {"base", "sendinblue"} == set(PAYLOADS)


@pytest.mark.parametrize("name", each(PAYLOADS))
def test_each_providers_outcomes(post, name):
    found = {}
    for number, kind in enumerate(["delivered", "hard", "soft", "complained"], start=1):
        known_as = f"<{number}@example.com>" if name == "mailgun" else str(number)
        email = EmailFactory(recipient=f"{kind}@example.com", provider_id=known_as)
        assert post(name, kind, email.recipient, known_as) == 200
        found[kind] = fresh(email).delivery
        if kind == "hard":
            report = email.reports.get()
            assert (REASON in report.reason, report.at.timestamp()) == (True, webhooks.TIME)
    # Anymail hears of no deliveries from Mandrill, and of no complaints from Postal.
    assert found == {
        "delivered": "" if name == "mandrill" else "delivered",
        "hard": "bounced",
        "soft": "bounced",
        "complained": "" if name == "postal" else "complained",
    }
    assert suppressed() == ["complained@example.com", "hard@example.com"][name == "postal" :]


@pytest.mark.parametrize("name", each(METADATA_IN_REQUEST))
def test_a_lost_reply_of_the_api_is_settled_by_our_id(post, api, server, name):
    api(name)
    server.answer(drop)
    email = sent(metadata={"order": "1"})
    assert email.doubted_at
    metadata = METADATA_IN_REQUEST[name](server.requests[0])
    assert metadata == {"order": "1", "idemmail_id": email.pk.hex}
    assert post(name, "hard", metadata=metadata) == 200
    assert (fresh(email).status, outcomes(email)) == ("sent", {ANN: "bounced"})


@pytest.mark.parametrize("name", ["mailersend", "postal"])
def test_providers_without_metadata_still_send_and_match_by_their_id(post, api, server, name):
    api(name)
    email = sent(to=[ANN, BOB])
    assert b"idemmail" not in server.requests[0].body
    post(name, "delivered", BOB, email.provider_id)
    assert outcomes(email) == {BOB: "delivered"}


@pytest.mark.parametrize("backend", [SMTP, DJANGO_SMTP])
@pytest.mark.parametrize("name", each(SMTP_HOSTS))
def test_a_lost_reply_over_smtp_is_settled_by_a_header(
    post, smtp, configure, pose_as, name, backend
):
    host, metadata_in = SMTP_HOSTS[name]
    pose_as(host)
    configure(SERVICES=[smtp_service(smtp, backend=backend)])
    email = lost(smtp)
    assert post(name, "hard", metadata=metadata_in(smtp.received[0].message)) == 200
    assert (fresh(email).status, outcomes(email)) == ("sent", {ANN: "bounced"})


@pytest.mark.parametrize(
    ("name", "reply", "known_as"),
    [
        pytest.param(
            "amazon_ses",
            "250 Ok 0102018c-4711-000000",
            "0102018c-4711-000000",
            marks=pytest.mark.providers,
        ),
        ("mailersend", "250 Message queued as 63f4711", "63f4711"),
        ("unisender_go", "250 OK queued as 1ZymBc", "1ZymBc"),
        ("sendgrid", "250 Ok: queued as abc", None),
        ("mailgun", "250 Great success", None),
    ],
)
def test_smtp_mail_with_no_header_is_matched_by_the_reply_or_its_message_id(
    post, smtp, name, reply, known_as
):
    smtp.fail("DOT", reply)
    email = sent()
    assert b"idemmail" not in smtp.received[0].data
    post(name, "delivered", id=known_as or email.message_id)
    assert outcomes(email) == {ANN: "delivered"}


def test_the_callers_own_header_is_left_alone(db, smtp, pose_as):
    pose_as("smtp.sendgrid.net")
    sent(headers={"x-smtpapi": "{}"})
    assert smtp.received[0].message.get_all("X-SMTPAPI") == ["{}"]


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("postmark", {"metadata": {f"field{n}": "1" for n in range(10)}}),
        ("postmark", {"merge_metadata": {ANN: {f"field{n}": "1" for n in range(10)}}}),
        ("mandrill", {"metadata": {"note": "x" * 180}}),
        ("mailtrap", {"metadata": {"note": "x" * 980, "idemmail_id": "another's"}}),
        ("resend", {"headers": {"X-Metadata": "mine"}}),
    ],
)
def test_our_id_stays_behind_where_it_would_not_fit(api, server, name, given):
    api(name)
    sent(to=[ANN, BOB], **given)
    assert b"idemmail_id" not in server.requests[0].body


def test_default_metadata_is_kept(api, server, override):
    override(ANYMAIL={"SEND_DEFAULTS": {"metadata": {"site": "shop"}}})
    api("postmark")
    email = sent()
    assert server.requests[0].json["Metadata"] == {"site": "shop", "idemmail_id": email.pk.hex}


def test_a_call_that_anymail_refuses_or_about_other_mail_changes_nothing(post):
    email = EmailFactory(status="unknown", recipient=ANN)
    assert post("postmark", "hard", metadata={"idemmail_id": email.pk.hex}, login="a:b") == 400
    for metadata in ({"idemmail_id": "nonsense"}, ["not a dict"], {}):
        assert post("brevo", "hard", metadata=metadata) == 200
    assert (fresh(email).status, suppressed()) == ("unknown", [])
