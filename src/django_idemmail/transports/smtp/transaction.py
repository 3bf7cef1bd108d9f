"""One SMTP mail transaction, and what each way of ending proves."""

import smtplib
import ssl
from contextlib import suppress

from django_idemmail.transports.attempt import Attempt, Envelope, Outcome, Verdict
from django_idemmail.transports.errors import refuses_a_connection_too_many, timed_out
from django_idemmail.transports.smtp import pool

Reply = tuple[int, bytes]

# Servers scan the message before they answer the final dot, and giving up there leaves doubt.
FINAL_REPLY_TIMEOUTS = 4
# Unread replies to a longer run of commands could fill the socket's buffers and stall both sides.
_COMMANDS_AT_ONCE = 100
# The timeout applies to each write, so a large message on a slow line still gets through.
_BYTES_AT_ONCE = 256 * 1024
_CLOSING, _NEEDS_LOGIN = 421, 530


class Transaction(Attempt):
    """Ends with its connection back in the pool, or closed."""

    def __init__(self, session: pool.Session, timeout: float) -> None:
        self.session, self.connection = session, session.connection
        self.timeout = timeout
        self.sender_accepted = False
        """Until then, a failure may only mean that the connection had gone stale."""
        self._refused: dict[str, Reply] = {}

    def begin(self, envelope: Envelope) -> Outcome | None:
        """Send all but the final dot, or return why the server will not take the email."""
        try:
            self._set_timeout(self.timeout)
            sender, mime = envelope.content.sender(), envelope.mime()
            if not (refusal := self._envelope(sender, envelope.recipients, len(mime))):
                self._content(mime)
        except OSError as error:  # Includes SMTPException.
            self.abandon()
            silent = timed_out(error)
            return Outcome(
                Verdict.UNREACHABLE if silent else Verdict.DEFERRED, error, timed_out=silent
            )
        except UnicodeEncodeError as error:  # An address in the envelope.
            self.abandon()
            return Outcome(Verdict.REJECTED, error)
        except BaseException:
            self.abandon()
            raise
        if refusal:
            pool.keep(self.session)
        return refusal

    def finish(self, patience: float | None = None) -> Outcome:
        try:
            if hang_up := self._hung_up():
                self.abandon()
                return Outcome(Verdict.DEFERRED, hang_up)
            self._set_timeout(max(patience or 0, self.timeout * FINAL_REPLY_TIMEOUTS))
            self.connection.send(b".\r\n")
            reply = self._reply()
        except OSError as error:
            self.abandon()
            return Outcome(Verdict.AMBIGUOUS, error, timed_out=timed_out(error))
        except BaseException:
            self.abandon()
            raise
        if reply[0] // 100 == 2:
            pool.keep(self.session)
            return Outcome(Verdict.ACCEPTED, reply=_text(reply), refused=self._refusals())
        self.abandon()
        verdict = _verdict(reply) if reply[0] >= 400 else Verdict.AMBIGUOUS
        return Outcome(verdict, smtplib.SMTPDataError(*reply), _text(reply))

    def abandon(self) -> None:
        """Only closing ends a transaction whose content has begun: a dot would send it."""
        self.connection.close()

    def _hung_up(self) -> OSError | None:
        """A server that has left, or spoken out of turn, before the dot cannot have the email."""
        assert self.connection.sock
        self._set_timeout(0)
        try:
            words = self.connection.sock.recv(500)
        except (BlockingIOError, ssl.SSLWantReadError):
            return None
        except OSError as error:
            return error
        return smtplib.SMTPServerDisconnected(f"The server ended the email early: {words!r}")

    def _envelope(self, sender: str, recipients: list[str], size: int) -> Outcome | None:
        """Get the go-ahead for the content, or return why there is none."""
        declared_size = f" SIZE={size}" if self.connection.has_extn("size") else ""
        commands = [
            f"MAIL FROM:<{sender}>{declared_size}\r\n",
            *(f"RCPT TO:<{recipient}>\r\n" for recipient in recipients),
            "DATA\r\n",
        ]
        stride = _COMMANDS_AT_ONCE if self.connection.has_extn("pipelining") else 1

        def reply_to(position: int) -> Reply:
            if position % stride == 0:
                self.connection.send("".join(commands[position : position + stride]))
            return self._reply()

        reply = reply_to(0)
        if reply[0] // 100 != 2:
            self.connection.close()
            verdicts = {_CLOSING: Verdict.UNREACHABLE, _NEEDS_LOGIN: Verdict.DENIED}
            error = smtplib.SMTPSenderRefused(*reply, sender)
            if refuses_a_connection_too_many(*reply):
                return Outcome(Verdict.BUSY, error, _text(reply))
            return Outcome(verdicts.get(reply[0], _verdict(reply)), error, _text(reply))
        self.sender_accepted = True

        for position, recipient in enumerate(recipients, start=1):
            reply = reply_to(position)
            if reply[0] == _CLOSING:
                self.connection.close()
                closing = smtplib.SMTPRecipientsRefused({recipient: reply})
                return Outcome(Verdict.DEFERRED, closing, _text(reply))
            if reply[0] // 100 != 2:
                self._refused[recipient] = reply
        if len(self._refused) == len(recipients):
            self._reset(data_sent=(len(commands) - 1) % stride != 0)
            return self._all_refused()

        reply = reply_to(len(commands) - 1)
        if reply[0] != 354:
            self.connection.close()
            return Outcome(_verdict(reply), smtplib.SMTPDataError(*reply), _text(reply))
        return None

    def _content(self, mime: bytes) -> None:
        stuffed = (b"." if mime.startswith(b".") else b"") + mime.replace(b"\n.", b"\n..")
        data = memoryview(stuffed if mime.endswith(b"\r\n") else stuffed + b"\r\n")
        for start in range(0, len(data), _BYTES_AT_ONCE):
            self.connection.send(data[start : start + _BYTES_AT_ONCE])

    def _all_refused(self) -> Outcome:
        replies = self._refused.values()
        if all(code == _NEEDS_LOGIN for code, _ in replies):
            verdict = Verdict.DENIED
        else:
            verdict = _verdict(min(replies))  # Worth retrying if it is for any of them.
        error = smtplib.SMTPRecipientsRefused(self._refused)
        return Outcome(verdict, error, _text(min(replies)), refused=self._refusals())

    def _refusals(self) -> dict[str, tuple[int, str]]:
        return {
            mailbox: (code, text[:500].decode(errors="replace"))
            for mailbox, (code, text) in self._refused.items()
        }

    def _reset(self, *, data_sent: bool) -> None:
        with suppress(OSError):
            if not data_sent or self._reply()[0] != 354:
                self.connection.send("RSET\r\n")
                if self._reply()[0] == 250:
                    return
        self.connection.close()

    def _reply(self) -> Reply:
        # smtplib reports an overlong line as a 500; here it stays an error that proves nothing.
        code, text = self.connection.getreply()
        if not 200 <= code < 600:
            raise smtplib.SMTPServerDisconnected(f"Unreadable reply: {text[:100]!r}")
        return code, text

    def _set_timeout(self, seconds: float) -> None:
        if self.connection.sock:
            self.connection.sock.settimeout(seconds)


def _verdict(reply: Reply) -> Verdict:
    return Verdict.REJECTED if reply[0] >= 500 else Verdict.DEFERRED


def _text(reply: Reply) -> str:
    return f"{reply[0]} {reply[1].decode(errors='replace')}"
