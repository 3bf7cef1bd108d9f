"""One call of the backend's `send_messages()`. Each message is settled alone."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from django.core.mail import EmailMessage

from django_idemmail.accept import error_mail
from django_idemmail.accept.submission import Submission
from django_idemmail.conf import config
from django_idemmail.database import STORE_ERRORS, Database
from django_idemmail.delivery import claims, handoff, reports
from django_idemmail.delivery.health import Health
from django_idemmail.delivery.job import Job
from django_idemmail.delivery.runner import Runner, sends_running
from django_idemmail.delivery.services import Route
from django_idemmail.exceptions import IdempotencyInProgress, IdempotencyUnavailable
from django_idemmail.models import Status

logger = logging.getLogger("django_idemmail")

# Signal receivers may send keyed mail of their own, but not without end.
_DEEPEST_NESTING = 3
_QUEUED_PER_COMMIT = 100


class Batch:
    def __init__(self, route: Route, *, from_error_handler: bool) -> None:
        self.route = route
        self.sent = 0
        self.errors: list[Exception] = []
        self._db = Database()
        self._nesting = sends_running.get()
        self._only_error_mail = (
            from_error_handler
            or self._nesting >= _DEEPEST_NESTING
            or error_mail.sending_error_mail.get()
        )
        self._gathered: list[Submission] = []
        self._contested: list[Submission] = []
        self._queued: list[Submission] = []

    def send(self, messages: Sequence[EmailMessage]) -> None:
        parallel = len(messages) > 1 and self.route.services[0].built_in
        db = self._db.outside_transaction()
        with ExitStack() as stack:
            stack.callback(self._hand_off)
            self._runner = stack.enter_context(Runner(db, Health(), parallel=parallel))
            self._runner.carrier(self.route.services[0])  # Wrong options raise here, not later.
            for message in messages:
                if message.recipients():
                    self._alone(partial(self._take, message))
            self._queue_gathered()
            self._runner.finish()
            self._await_contested()

    def _alone(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:
            if type(error).__name__ == "SoftTimeLimitExceeded":  # Celery wants the task to stop.
                raise
            self.errors.append(error)

    def _take(self, message: EmailMessage) -> None:
        vars(message).pop("idemmail_status", None)
        if not self._only_error_mail:
            submission = Submission(message, self.route, self._db)
            if submission.naming.named or not self._nesting:
                if submission.may_share_a_commit:
                    return self._gather(submission)
                self._queue_gathered()  # Of two messages with one key, the first wins.
                return self._submit(submission, may_wait=True)
        self.sent += error_mail.send(message, self.route)

    def _gather(self, submission: Submission) -> None:
        self._gathered.append(submission)
        if len(self._gathered) == _QUEUED_PER_COMMIT:
            self._queue_gathered()

    def _queue_gathered(self) -> None:
        gathered, self._gathered = self._gathered, []
        together = len(gathered) > 1 and Submission.queue_together(gathered)
        for submission in gathered:
            if together:
                self._note_queued(submission)
            else:
                self._alone(partial(self._submit, submission, may_wait=True))

    def _note_queued(self, submission: Submission) -> None:
        submission.report(reports.result_of(submission.draft.email))
        self._queued.append(submission)
        self.sent += 1

    def _submit(self, submission: Submission, *, may_wait: bool) -> None:
        self._runner.make_room()
        try:
            holder = submission.store()
        except (*STORE_ERRORS, IdempotencyInProgress) as error:
            return self._without_store(submission, error)
        except Exception:
            submission.forget()
            raise
        if holder is None and submission.queued:
            self._note_queued(submission)
        elif holder is None:
            self._start(submission, recorded=True)
        # Waiting inside a transaction would, on SQLite, keep the holder from ever finishing.
        elif holder.running and may_wait and not submission.db.in_transaction:
            self._contested.append(submission)
        elif holder.running and submission.naming.named:
            busy = IdempotencyInProgress(
                f"An email with the key {submission.draft.email.key!r} is being sent right now. "
                "Try again later with the same key."
            )
            logger.warning("%s", busy)
            raise busy
        else:
            submission.replay(holder)
            self.sent += 1

    def _without_store(self, submission: Submission, error: Exception) -> None:
        if submission.naming.named:
            submission.forget()
            logger.error("An email was not sent, as its key could not be claimed: %r", error)
            raise IdempotencyUnavailable(
                f"The email was not sent, as its key could not be claimed: {error}"
            ) from error
        logger.warning("An email goes out with no key and no history: %r", error)
        submission.draft.vet()
        submission.draft.send_at_once()
        self._start(submission, recorded=False)

    def _start(self, submission: Submission, *, recorded: bool) -> None:
        draft = submission.draft
        on_finish = partial(self._finished, submission)
        job = Job(draft.email, draft.envelope, self.route, recorded=recorded, on_finish=on_finish)
        self._runner.start(job, begun=True)

    def _finished(self, submission: Submission, job: Job) -> None:
        submission.report(reports.result_of(job.email, recorded=job.recorded))
        vars(submission.message).update(job.envelope.reported)
        if job.email.status == Status.FAILED:
            submission.forget()
        if error := job.error:
            self.errors.append(error)
        elif job.email.status == Status.SENT:
            self.sent += 1

    def _await_contested(self) -> None:
        """Keys that others were sending come last, so that they hold up no other message."""
        deadline = time.monotonic() + config().timeout
        pause = 0.0
        while self._contested:
            time.sleep(pause)
            pause = min(pause * 2 + 0.005, 0.25)
            contested, self._contested = self._contested, []
            may_wait = time.monotonic() < deadline
            for submission in contested:
                self._alone(partial(self._submit, submission, may_wait=may_wait))
            self._runner.finish()

    def _hand_off(self) -> None:
        if self._queued:
            self._db.after_commit(self._after_commit)

    def _after_commit(self) -> None:
        ours = [submission for submission in self._queued if self._claim(submission)]
        handoff.start(self._db, [submission.draft.email for submission in ours])
        for submission in ours:
            submission.report(reports.result_of(submission.draft.email))

    def _claim(self, submission: Submission) -> bool:
        email = submission.draft.email
        if not email.unclaimed_keys:
            return True
        try:
            result = self._db.guarded(lambda: claims.claim_committed(self._db, email))
        except (*STORE_ERRORS, IdempotencyInProgress) as error:
            logger.error("Email %s is queued; deliver_emails takes over. %r", email.pk, error)
            return False
        if result:
            submission.report(result)
        return result is None
