"""How a transaction gets its connection, and how it can ask before its turn."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Self

from django_idemmail import threads
from django_idemmail.transports.attempt import Attempt, HeadStart, Outcome
from django_idemmail.transports.errors import connection_outcome
from django_idemmail.transports.smtp import pool
from django_idemmail.transports.smtp.transaction import Transaction

Connect = Callable[[], pool.Session]
TransactionOn = Callable[[pool.Session], Transaction]


def on(kept: pool.Session | None, build: TransactionOn, connect: Connect) -> Attempt | Outcome:
    return _on_kept(build(kept), build, connect) if kept else _on_new(build, connect)


def _on_kept(transaction: Transaction, build: TransactionOn, connect: Connect) -> Attempt | Outcome:
    refusal = transaction.begin()
    stale = refusal and not (refusal.timed_out or transaction.sender_accepted)
    return _on_new(build, connect) if stale else refusal or transaction


def _on_new(build: TransactionOn, connect: Connect) -> Attempt | Outcome:
    try:
        transaction = build(connect())
    except (OSError, UnicodeError) as error:
        return connection_outcome(error)
    return transaction.begin() or transaction


class Announced(HeadStart):
    """Its envelope is on its way, on a kept connection."""

    def __init__(self, kept: pool.Session, build: TransactionOn, connect: Connect) -> None:
        self._transaction, self._build, self._connect = build(kept), build, connect
        self._transaction.announce()

    def begin(self) -> Attempt | Outcome:
        return _on_kept(self._transaction, self._build, self._connect)

    def abandon(self) -> None:
        self._transaction.abandon()


class Connecting(HeadStart):
    """A thread opens its connection."""

    def __init__(self, build: TransactionOn, connect: Connect) -> None:
        self._build, self._connect = build, connect
        self._session: Future[pool.Session] = Future()
        with suppress(RuntimeError):  # The process may start no more threads, or is exiting.
            self._session = threads.start(connect, daemon=True)
            self._connect = self._session.result

    def begin(self) -> Attempt | Outcome:
        try:
            return _on_new(self._build, self._connect)
        except BaseException:
            if not self._session.done():
                self.abandon()
            raise

    def abandon(self) -> None:
        self._session.add_done_callback(_keep)


def _keep(session: Future[pool.Session]) -> None:
    if not session.exception():
        pool.keep(session.result())


class Follower(HeadStart):
    """Its envelope leaves with another email's final dot, and so costs no round trip."""

    def __init__(
        self, leader: Transaction, own: Transaction, build: TransactionOn, connect: Connect
    ) -> None:
        self._leader, self._transaction, self._build, self._connect = leader, own, build, connect

    @classmethod
    def behind(cls, leader: Transaction, build: TransactionOn, connect: Connect) -> Self | None:
        own = build(leader.session)
        return cls(leader, own, build, connect) if leader.lead(own) else None

    def begin(self) -> Attempt | Outcome | None:
        self._transaction.mime()  # It is built while the replies are on their way.
        if not self._leader.made_way():
            return None
        return _on_kept(self._transaction, self._build, self._connect)
