"""One SMTP mail transaction, and what each way of ending proves."""

import smtplib
from contextlib import suppress

from django_idemmail.transports.outcome import Outcome, Verdict

Reply = tuple[int, bytes]

# Servers scan the message before they answer the final dot, and giving up there leaves doubt.
FINAL_REPLY_TIMEOUTS = 4
# Unread replies to a longer run of commands could fill the socket's buffers and stall both sides.
_COMMANDS_AT_ONCE = 100
# The timeout applies to each write, so a large message on a slow line still gets through.
_BYTES_AT_ONCE = 256 * 1024
_CLOSING, _NEEDS_LOGIN = 421, 530


class Transaction:
    """Leaves the connection ready for the next message, or closed."""

    def __init__(self, connection: smtplib.SMTP, timeout: float) -> None:
        self.connection = connection
        self.timeout = timeout
        self.sender_accepted = False
        """Until then, a failure may only mean that the connection had gone stale."""
        self._dot_sent = False
        self._refused: dict[str, Reply] = {}

    def run(self, sender: str, recipients: list[str], mime: bytes) -> Outcome:
        try:
            self._set_timeout(self.timeout)
            return self._envelope(sender, recipients, len(mime)) or self._content(mime)
        except OSError as error:  # Includes SMTPException.
            self.connection.close()
            return Outcome(Verdict.AMBIGUOUS if self._dot_sent else Verdict.DEFERRED, error)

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

    def _content(self, mime: bytes) -> Outcome:
        stuffed = (b"." if mime.startswith(b".") else b"") + mime.replace(b"\n.", b"\n..")
        data = memoryview(stuffed + (b".\r\n" if mime.endswith(b"\r\n") else b"\r\n.\r\n"))
        for start in range(0, len(data), _BYTES_AT_ONCE):
            # Some servers act on the dot before its line ends.
            self._dot_sent = start + _BYTES_AT_ONCE >= len(data) - 2
            self.connection.send(data[start : start + _BYTES_AT_ONCE])
        self._set_timeout(self.timeout * FINAL_REPLY_TIMEOUTS)
        reply = self._reply()
        if reply[0] // 100 == 2:
            return Outcome(Verdict.ACCEPTED, reply=_text(reply), refused=self._refusals())
        self.connection.close()
        verdict = _verdict(reply) if reply[0] >= 400 else Verdict.AMBIGUOUS
        return Outcome(verdict, smtplib.SMTPDataError(*reply), _text(reply))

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
