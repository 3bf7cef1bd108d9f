import smtplib
import traceback

from django import db

from campaign.plan import Keyed
from django_idemmail.exceptions import DeliveryError, IdempotencyInProgress, IdempotencyUnavailable


class TryAgain(Exception):
    """The door said no, in a way that asks for a retry."""


class Door:
    name = ""
    delivery = "inline"
    keys = (Keyed.EXPLICIT,)
    batches = False
    """A call holds several emails, which go out side by side."""
    several_recipients = True
    transactional = False
    needs_worker = False

    def perform(self, calls, journal):
        for call in calls:
            self.attempt(call, journal)

    def attempt(self, call, journal):
        """An error that an application need not expect is a violation."""
        expected = (DeliveryError, TryAgain, smtplib.SMTPException)
        if not call.keyed.guessed:
            expected += (IdempotencyInProgress, IdempotencyUnavailable)
        try:
            self.send(call, journal)
        except expected:
            pass
        except Exception as error:
            # The application's own transaction is at the mercy of the database.
            if not (self.transactional and isinstance(error, db.Error)):
                journal.write("raised", call=call.name, error=traceback.format_exc(-4))

    def send(self, call, journal):
        """Write "accepted" to the journal as soon as the application is told so."""
        raise NotImplementedError
