import secrets

from django import db
from django.core.mail import EmailMessage

from campaign import setups
from campaign.doors.base import Door
from campaign.plan import Keyed
from tests.support.mail import connection


def build(letter, keyed):
    message = EmailMessage(letter.name, "Thank you.", to=list(letter.recipients))
    if letter.priority:
        message.send_priority = letter.priority
    if keyed is Keyed.EXPLICIT:
        message.idempotency_key = letter.name
    elif keyed is Keyed.METADATA:
        message.idempotency_metadata = {"order": letter.name}
        message.body = f"Your link: {secrets.token_hex(8)}"  # Differs on every retry.
    return message


def send_letters(call):
    connection().send_messages([build(letter, call.keyed) for letter in call.letters])


class Direct(Door):
    name = setups.DIRECT
    keys = (Keyed.EXPLICIT, Keyed.METADATA, Keyed.CONTENT)

    def send(self, call, journal):
        send_letters(call)
        journal.write("accepted", call=call.name)


class Batch(Direct):
    name = setups.BATCH
    batches = True


class Worker(Direct):
    name = setups.WORKER
    delivery = "worker"
    batches = needs_worker = True


class Transaction(Door):
    name = setups.TRANSACTION
    transactional = True

    @property
    def keys(self):
        # SQLite has one writer, so a guessed key is documented to go with a rollback there.
        return Direct.keys[:2] if db.connection.vendor == "sqlite" else Direct.keys

    def send(self, call, journal):
        if call.rolls_back:
            with db.transaction.atomic():
                send_letters(call)
                journal.fault("rollback")
                db.transaction.set_rollback(True)
        if call.commits:
            with db.transaction.atomic():
                db.transaction.on_commit(lambda: journal.write("accepted", call=call.name))
                send_letters(call)
