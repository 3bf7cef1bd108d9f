class MailRouter:
    """Mail has a database of its own, and a replica that lags so far that it has no tables."""

    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label == "django_idemmail" else "default"

    def db_for_write(self, model, **hints):
        return "mail" if model._meta.app_label == "django_idemmail" else "default"

    def allow_migrate(self, db, app_label, **hints):
        return db == ("mail" if app_label == "django_idemmail" else "default")
