"""The connection that holds keys and history. Nothing here knows what a row means."""

from django_idemmail.database.connection import Database
from django_idemmail.database.errors import AnswerLost, Busy, Contended

__all__ = ["AnswerLost", "Busy", "Contended", "Database"]
