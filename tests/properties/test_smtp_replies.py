"""Whatever a server answers, the verdict must agree with what that server really did."""

from contextlib import contextmanager

import pytest
from django.test import override_settings
from hypothesis import given, settings
from hypothesis import strategies as st

from django_idemmail.message.capture import capture
from django_idemmail.transports.attempt import Envelope, Verdict
from django_idemmail.transports.smtp import pool, transaction
from example_project.smtp_server import DROP, SMTPServer
from tests.support.mail import SMTP, connection, mail_settings, message

RECIPIENTS = ["ann@example.com", "bob@example.com", "eve@example.com"]


def replies(codes):
    def write(code, texts):
        return "\r\n".join([*(f"{code}-{text}" for text in texts[:-1]), f"{code} {texts[-1]}"])

    texts = st.sampled_from(["", "ok", "250 ok", "550 no", "é"])
    return st.builds(write, codes, st.lists(texts, min_size=1, max_size=3))


refusals = replies(st.sampled_from([421, 450, 452, 530, 550, 552]) | st.integers(400, 599))
nonsense = st.sampled_from([DROP, "", "ok", "99 odd", "100 odd", "999 odd", "x" * 9000])
early_faults = st.lists(
    st.fixed_dictionaries(
        {
            "stage": st.sampled_from(["CONNECT", "MAIL", "RCPT", "RCPT", "RCPT", "DATA"]),
            "reply": refusals | nonsense,
            "times": st.integers(1, 3),
        },
        optional={"matching": st.sampled_from(["ann", "bob", "eve"])},
    ),
    max_size=2,
)
# Only a refusal rules out that the server kept the email.
final_replies = st.one_of(
    st.tuples(replies(st.integers(200, 299).filter(lambda code: code != 221)), st.just("accepts")),
    st.tuples(refusals, st.just("refuses")),
    st.tuples(nonsense | replies(st.just(354)), st.sampled_from(["keeps", "drops"])),
)


@pytest.fixture(scope="module", params=["pipelining", "in turn"])
def server(request):
    with SMTPServer(pipelining=request.param == "pipelining") as running:
        yield running


@contextmanager
def backend_for(server):
    server.received.clear()
    try:
        with override_settings(**mail_settings(SMTP, host=server.host, port=server.port)):
            yield connection()
    finally:
        server.recover()
        pool.close_all()


def envelope(mime, recipients=RECIPIENTS):
    snapshot = capture(message(to=recipients))
    snapshot.mime = mime
    return Envelope(snapshot, "key", list(recipients))


@settings(max_examples=300)
@given(early_faults, final_replies, st.integers(1, 3), st.sampled_from(["new", "kept", "stale"]))
def test_the_verdict_is_true(server, faults, final, count, session):
    reply, conduct = final
    with backend_for(server) as backend:
        if session != "new":
            backend.open()
        if session == "stale":
            server.drop_connections()
        for fault in faults:
            server.fail(**fault)
        saw_the_dot = []
        server.fail("DOT", reply, keep=conduct == "keeps", before=lambda: saw_the_dot.append(True))
        outcome = backend.transmit(envelope(b"Subject: First\r\n\r\n", RECIPIENTS[:count]))

        assert len(server.received) <= 1
        assert (outcome.verdict is Verdict.ACCEPTED) == bool(saw_the_dot and conduct == "accepts")
        in_doubt = bool(saw_the_dot) and conduct in ("keeps", "drops")
        assert (outcome.verdict is Verdict.AMBIGUOUS) == in_doubt
        if outcome.verdict is Verdict.ACCEPTED:
            missed = [*outcome.refused, *outcome.left_over]
            taken = [one for one in RECIPIENTS[:count] if one not in missed]
            assert server.received[0].recipients == taken
        elif not in_doubt:
            assert not server.received

        # No reply is left over on the connection for the next email to take for its own.
        server.recover()
        server.fail("DOT", "554 meant for the second")
        assert backend.transmit(envelope(b"Subject: Second\r\n\r\n")).reply.endswith("the second")


pieces = st.sampled_from([b".", b"..", b"\r\n", b"\n", b"\r", b"a", b"\r\n.\r\n", b"QUIT\r\n"])


@settings(max_examples=200)
@given(st.lists(pieces, min_size=1).map(b"".join), st.integers(1, 8))
def test_content_arrives_unchanged_whatever_dots_it_holds(server, mime, bytes_at_once):
    with backend_for(server) as backend, pytest.MonkeyPatch.context() as patch:
        patch.setattr(transaction, "_BYTES_AT_ONCE", bytes_at_once)
        for _ in range(2):
            assert backend.transmit(envelope(mime)).verdict is Verdict.ACCEPTED
        whole_lines = mime if mime.endswith(b"\r\n") else mime + b"\r\n"
        assert [received.data for received in server.received] == [whole_lines] * 2
