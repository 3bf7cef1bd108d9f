from django_idemmail.database.access import STORE_ERRORS, Database
from django_idemmail.database.statements import Statement

__all__ = ["STORE_ERRORS", "Database", "Statement"]
