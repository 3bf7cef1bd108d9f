from django_idemmail.transports.smtp.backend import EmailBackend

__all__ = ["EmailBackend"]
