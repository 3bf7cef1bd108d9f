"""Start the delivery of committed emails, in the way that DELIVERY asks for."""

import logging
from collections.abc import Sequence

from django_idemmail.conf import config
from django_idemmail.database import Database
from django_idemmail.delivery import queue
from django_idemmail.models import Email, Status

logger = logging.getLogger("django_idemmail")


def start(db: Database, emails: Sequence[Email]) -> None:
    """Never raises: the emails are safe in the queue, where `deliver_emails` finds them."""
    try:
        if config().delivery == "inline":
            queue.deliver_owned(db, [email for email in emails if email.status == Status.QUEUED])
    except Exception:
        logger.exception("Delivery could not be started; deliver_emails takes over.")
