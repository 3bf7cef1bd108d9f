"""A real SMTP server on loopback that keeps what it receives, and misbehaves on request."""

import base64
import email
import email.policy
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.message import EmailMessage
from typing import Self

DROP = "drop"
"""In place of a reply: cut the connection."""


@dataclass(frozen=True)
class Received:
    sender: str
    recipients: list[str]
    data: bytes

    @property
    def message(self) -> EmailMessage:
        return email.message_from_bytes(self.data, policy=email.policy.default)


@dataclass
class Fault:
    stage: str
    reply: str | None
    times: float
    matching: str
    keep: bool
    before: Callable[[], object] | None


class SMTPServer:
    def __init__(
        self,
        *,
        port: int = 0,
        pipelining: bool = True,
        latency: float = 0,
        tls: ssl.SSLContext | None = None,
        implicit_tls: bool = False,
        login: tuple[str, str] | None = None,
        most_connections: int | None = None,
        longest_session: float = float("inf"),
        most_recipients: float = float("inf"),
        too_many_recipients: str = "452 4.5.3 too many recipients",
    ) -> None:
        self.host, self.port = "127.0.0.1", port
        self.pipelining, self.latency = pipelining, latency
        self.tls, self.implicit_tls, self.login = tls, implicit_tls, login
        self.most_connections, self.longest_session = most_connections, longest_session
        self.most_recipients, self.too_many_recipients = most_recipients, too_many_recipients
        self.received: list[Received] = []
        self.commands: list[str] = []
        self.connections = self.peak_connections = self.round_trips = 0
        self._faults: list[Fault] = []
        self._sessions: set[_Session] = set()
        self._lock = threading.Lock()

    def fail(
        self,
        stage: str,
        reply: str | None = None,
        *,
        times: float = 1,
        matching: str = "",
        keep: bool = False,
        before: Callable[[], object] | None = None,
    ) -> None:
        """Answer `reply` at a stage: CONNECT, AUTH, MAIL, RCPT, DATA or DOT.

        CONTENT comes between the last two, before the message is read; its only reply is `DROP`.
        `matching` must be in the command or, for DOT, the message. With `keep`, the message counts
        as received whatever the reply. `before` runs first, and may block to delay the answer.
        """
        self._faults.append(Fault(stage, reply, times, matching, keep, before))

    def lose_reply(self, **options: object) -> None:
        self.fail("DOT", DROP, keep=True, **options)

    def recover(self) -> None:
        self._faults.clear()

    def take_fault(self, stage: str, subject: bytes) -> Fault | None:
        with self._lock:
            for fault in self._faults:
                if fault.stage == stage and fault.times > 0 and fault.matching.encode() in subject:
                    fault.times -= 1
                    return fault
        return None

    @property
    def open_connections(self) -> int:
        return len(self._sessions)

    @property
    def subjects(self) -> list[str]:
        return [str(received.message["Subject"]) for received in self.received]

    def start(self) -> Self:
        self._listener = socket.create_server((self.host, self.port), backlog=128)
        self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
        self._acceptor.start()
        return self

    def stop(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._acceptor.join(1)
        self.drop_connections()

    def drop_connections(self) -> None:
        for session in list(self._sessions):
            with suppress(OSError):
                socket.socket.shutdown(session.socket, socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                session = _Session(self, listener.accept()[0])
                self.connections += 1
                admitted = len(self._sessions) < (self.most_connections or float("inf"))
                if admitted:
                    self._sessions.add(session)
                    self.peak_connections = max(self.peak_connections, len(self._sessions))
                threading.Thread(target=self._serve, args=[session, admitted], daemon=True).start()

    def _serve(self, session: "_Session", admitted: bool) -> None:
        try:
            with suppress(OSError):
                session.run(admitted)
        finally:
            self._sessions.discard(session)
            session.socket.close()


class _Session:
    def __init__(self, server: SMTPServer, connection: socket.socket) -> None:
        self.server, self.socket = server, connection
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.opened_at = time.monotonic()
        self.unread = bytearray()
        self.replies: list[str] = []
        self.logged_in = server.login is None
        self.sender: str | None = None
        self.recipients: list[str] = []

    def run(self, admitted: bool) -> None:
        if self.server.implicit_tls:
            self.start_tls()
        self.answer("CONNECT", b"", "220 ready" if admitted else "421 too many connections")
        while True:
            line = self.read_until(b"\r\n")
            self.server.commands.append(line.decode())
            verb = line.split(b" ")[0].decode().lower()
            getattr(self, f"on_{verb}", self.on_unknown)(line)

    def read_until(self, end: bytes) -> bytes:
        searched = 0
        while (position := self.unread.find(end, searched)) < 0:
            searched = max(len(self.unread) - len(end), 0)
            self.flush()
            if not (chunk := self.socket.recv(1 << 18)):
                raise ConnectionResetError
            self.unread += chunk
        found = bytes(self.unread[:position])
        del self.unread[: position + len(end)]
        return found

    def flush(self) -> None:
        if self.replies:
            self.server.round_trips += 1
            if self.server.latency:
                time.sleep(self.server.latency)
            replies, self.replies = self.replies, []
            self.socket.sendall("".join(f"{reply}\r\n" for reply in replies).encode())

    def answer(
        self, stage: str, subject: bytes, reply: str, on_accept: Callable[[], object] | None = None
    ) -> bool:
        fault = self.server.take_fault(stage, subject)
        reply = fault.reply if fault and fault.reply is not None else reply
        accepted = reply[:1] in ("2", "3")
        if on_accept and (accepted or (fault and fault.keep)):
            on_accept()
        if fault and fault.before:
            fault.before()
        if reply != DROP:
            self.replies.append(reply)
        if reply == DROP or reply.startswith(("421", "221")):
            self.flush()
            raise ConnectionAbortedError
        return accepted

    def start_tls(self) -> None:
        self.flush()
        self.socket = self.server.tls.wrap_socket(self.socket, server_side=True)

    def on_ehlo(self, line: bytes) -> None:
        offers = {
            "PIPELINING": self.server.pipelining,
            "STARTTLS": self.server.tls and not isinstance(self.socket, ssl.SSLSocket),
            "AUTH PLAIN": self.server.login,
        }
        lines = ["hello", *(name for name, offered in offers.items() if offered)]
        self.replies += [*(f"250-{line}" for line in lines), "250 SIZE"]

    def on_starttls(self, line: bytes) -> None:
        self.replies.append("220 go ahead")
        self.start_tls()

    def on_auth(self, line: bytes) -> None:
        given = tuple(base64.b64decode(line.split()[2]).decode().split("\0")[1:])
        reply = "235 welcome" if given == self.server.login else "535 wrong password"
        self.logged_in = self.answer("AUTH", line, reply)

    def on_mail(self, line: bytes) -> None:
        reply = "250 ok" if self.logged_in else "530 log in first"
        if self.answer("MAIL", line, "503 nested MAIL" if self.sender is not None else reply):
            self.sender = _address(line)

    def on_rcpt(self, line: bytes) -> None:
        full = len(self.recipients) >= self.server.most_recipients
        reply = self.server.too_many_recipients if full else "250 ok"
        if self.answer("RCPT", line, "503 MAIL first" if self.sender is None else reply):
            self.recipients.append(_address(line))

    def on_data(self, line: bytes) -> None:
        if not self.answer("DATA", line, "354 go ahead" if self.recipients else "554 no recipient"):
            return
        if fault := self.server.take_fault("CONTENT", b""):
            self.flush()
            if fault.before:
                fault.before()
            if fault.reply == DROP:
                raise ConnectionAbortedError
        self.unread[:0] = b"\r\n"
        data = (self.read_until(b"\r\n.\r\n").replace(b"\n.", b"\n") + b"\r\n")[2:]
        if time.monotonic() - self.opened_at > self.server.longest_session:
            raise ConnectionAbortedError  # At the worst moment: the client cannot tell.
        received = Received(self.sender, self.recipients, data)
        self.sender, self.recipients = None, []
        self.answer("DOT", data, "250 queued", lambda: self.server.received.append(received))

    def on_rset(self, line: bytes) -> None:
        self.sender, self.recipients = None, []
        self.replies.append("250 ok")

    def on_quit(self, line: bytes) -> None:
        self.answer("QUIT", line, "221 bye")

    def on_unknown(self, line: bytes) -> None:
        self.replies.append("502 not implemented")


def _address(line: bytes) -> str:
    return line[line.index(b"<") + 1 : line.rindex(b">")].decode()
