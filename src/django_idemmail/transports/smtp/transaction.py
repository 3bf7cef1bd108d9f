"""One SMTP mail transaction, and what each way of ending proves."""

import smtplib
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from django_idemmail.transports.attempt import Attempt, Envelope, Fault, Outcome
from django_idemmail.transports.errors import timed_out
from django_idemmail.transports.replies import (
    SMTPReply,
    Stage,
    all_refused,
    over_the_limit,
    smtp_acceptance,
    smtp_refusal,
)
from django_idemmail.transports.smtp import pool

# Servers scan the message before they answer the final dot, and giving up there leaves doubt.
FINAL_REPLY_TIMEOUTS = 4
# Unread replies to a longer run of commands could fill the socket's buffers and stall both sides.
_COMMANDS_AT_ONCE = 100
# The timeout applies to each write, so a large message on a slow line still gets through.
_BYTES_AT_ONCE = 256 * 1024
_CLOSING = 421


class Transaction(Attempt):
    """Ends with its connection back in the pool, with its follower, or closed."""

    def __init__(
        self, envelope: Envelope, mime: Callable[[], bytes], timeout: float, session: pool.Session
    ) -> None:
        self.session, self.connection = session, session.connection
        self.envelope, self._build_mime, self.timeout = envelope, mime, timeout
        self._asked, self._unasked = envelope.portion(envelope.recipients)
        self.takes_a_follower = self.connection.has_extn("pipelining")
        self._stride = _COMMANDS_AT_ONCE if self.takes_a_follower else 1
        self.may_have_left = False
        self.sender_accepted = False
        """Until then, a failure may only mean that the connection had gone stale."""
        self._refused: dict[str, SMTPReply] = {}
        self.announced = False
        """Its first commands have been sent, or go with another email's final dot."""
        self._mime: bytes | None = None
        self._next_envelope = b""
        self._made_way: SimpleQueue[bool] = SimpleQueue()

    def mime(self) -> bytes:
        if self._mime is None:
            self._mime = self._build_mime()
        return self._mime

    def announce(self) -> None:
        """Send the first commands now. If that fails, `begin()` meets the same."""
        with suppress(OSError, UnicodeEncodeError):
            self._set_timeout(self.timeout)
            self.connection.send(self.first_commands())
            self.announced = True

    def lead(self, follower: "Transaction") -> bool:
        """Have its first commands go with the final dot. False if they cannot."""
        if self.takes_a_follower and not self.session.retired:
            with suppress(UnicodeEncodeError):
                self._next_envelope, follower.announced = follower.first_commands(), True
        return follower.announced

    def made_way(self) -> bool:
        """Wait for the end. True if the connection is then the follower's."""
        return self._made_way.get()

    def begin(self) -> Outcome | None:
        """Send all but the final dot, or return why the server will not take the email."""
        try:
            self._set_timeout(self.timeout)
            if not (refusal := self._envelope()):
                self._content(self.mime())
        except OSError as error:  # Includes SMTPException.
            self.abandon()
            silent = timed_out(error)
            return Outcome.of(Fault.OUTAGE if silent else Fault.PASSING, error, timed_out=silent)
        except UnicodeEncodeError as error:  # An address in the envelope.
            self.abandon()
            return Outcome.of(Fault.MESSAGE, error)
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
                return Outcome.of(Fault.PASSING, hang_up)
            self._set_timeout(max(patience or 0, self.timeout * FINAL_REPLY_TIMEOUTS))
            self.may_have_left = True
            self.connection.send(b".\r\n" + self._next_envelope)
            reply = self._reply()
        except OSError as error:
            self.abandon()
            return Outcome.of(Fault.UNKNOWN, error, timed_out=timed_out(error))
        except BaseException:
            self.abandon()
            raise
        if reply[0] // 100 == 2:
            self._made_way.put(True) if self._next_envelope else pool.keep(self.session)
            return smtp_acceptance(self._refused, self._unasked, reply)
        return self._content_refused(reply)

    def _content_refused(self, reply: SMTPReply) -> Outcome:
        self.abandon()
        refusal = smtp_refusal(reply, Stage.CONTENT, smtplib.SMTPDataError(*reply))
        return self.envelope.after_refusal(refusal)

    def abandon(self) -> None:
        """Only closing ends a transaction whose content has begun: a dot would send it."""
        self._made_way.put(False)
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

    def _commands(self) -> list[str]:
        declares_size = self.connection.has_extn("size") and not self.envelope.is_light
        declared_size = f" SIZE={len(self.mime())}" if declares_size else ""
        return [
            f"MAIL FROM:<{self.envelope.content.sender()}>{declared_size}\r\n",
            *(f"RCPT TO:<{recipient}>\r\n" for recipient in self._asked),
            "DATA\r\n",
        ]

    def first_commands(self) -> bytes:
        return "".join(self._commands()[: self._stride]).encode(self.connection.command_encoding)

    def _envelope(self) -> Outcome | None:
        """Get the go-ahead for the content, or return why there is none."""
        commands, stride, recipients = self._commands(), self._stride, self._asked

        def reply_to(position: int) -> SMTPReply:
            if position % stride == 0:
                if position or not self.announced:
                    self.connection.send("".join(commands[position : position + stride]))
                self.mime()  # It is built while the reply is on its way.
            return self._reply()

        reply = reply_to(0)
        if reply[0] // 100 != 2:
            self.connection.close()
            sender = self.envelope.content.sender()
            return smtp_refusal(reply, Stage.SENDER, smtplib.SMTPSenderRefused(*reply, sender))
        self.sender_accepted = True

        for position, recipient in enumerate(recipients, start=1):
            reply = reply_to(position)
            if reply[0] == _CLOSING:
                self.connection.close()
                closing = smtplib.SMTPRecipientsRefused({recipient: reply})
                if self._learn_limit(position - 1):  # It has tired of refusing the rest.
                    return Outcome.of(Fault.RECIPIENT_LIMIT, closing)
                return replace(all_refused({recipient: reply}, closing), refused={})
            if reply[0] // 100 != 2:
                self._refused[recipient] = reply
        if len(self._refused) == len(recipients):
            self._reset(data_sent=(len(commands) - 1) % stride != 0)
            return self.envelope.after_refusal(all_refused(self._refused))
        self._learn_limit(len(recipients))

        reply = reply_to(len(commands) - 1)
        if reply[0] < 400 and reply[0] != 354:
            raise smtplib.SMTPDataError(*reply)
        return None if reply[0] == 354 else self._content_refused(reply)

    def _learn_limit(self, answered: int) -> bool:
        """Later portions need not be refused in the same way."""
        too_many = over_the_limit(self._refused)
        if found := bool(too_many and answered > len(self._refused)):
            self.envelope.most_recipients = answered - len(too_many)
        return found

    def _content(self, mime: bytes) -> None:
        stuffed = (b"." if mime.startswith(b".") else b"") + mime.replace(b"\n.", b"\n..")
        data = memoryview(stuffed if mime.endswith(b"\r\n") else stuffed + b"\r\n")
        for start in range(0, len(data), _BYTES_AT_ONCE):
            self.connection.send(data[start : start + _BYTES_AT_ONCE])

    def _reset(self, *, data_sent: bool) -> None:
        with suppress(OSError):
            if not data_sent or self._reply()[0] != 354:
                self.connection.send("RSET\r\n")
                if self._reply()[0] == 250:
                    return
        self.connection.close()

    def _reply(self) -> SMTPReply:
        # smtplib reports an overlong line as a 500; here it stays an error that proves nothing.
        code, text = self.connection.getreply()
        if not 200 <= code < 600:
            raise smtplib.SMTPServerDisconnected(f"Unreadable reply: {text[:100]!r}")
        return code, text

    def _set_timeout(self, seconds: float) -> None:
        if self.connection.sock:
            self.connection.sock.settimeout(seconds)
