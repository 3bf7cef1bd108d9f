"""Settings for a suite, and for the processes that it starts. Databases keep their defaults."""

import os
from importlib.util import find_spec
from pathlib import Path

SCRATCH = Path(os.environ["BENCHMARK_SCRATCH"])

SECRET_KEY = "for benchmarks only"
ALLOWED_HOSTS = ["127.0.0.1", "testserver"]
TIME_ZONE = "UTC"
STATIC_URL = "/static/"
MEDIA_ROOT = SCRATCH / "media"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
DEFAULT_FROM_EMAIL = "shop@example.com"
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates"}]
INSTALLED_APPS = ["django_idemmail", *filter(find_spec, ["post_office", "mailer"])]
MAILER_LOCK_PATH = str(SCRATCH / "mailer")

_databases = {
    "sqlite": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(SCRATCH / "db.sqlite3"),
        "OPTIONS": {"timeout": 60},
    },
    "postgresql": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "127.0.0.1",
        "USER": os.environ.get("PGUSER", "postgres"),
        "NAME": SCRATCH.name,
    },
    "mariadb": {
        "ENGINE": "django.db.backends.mysql",
        "HOST": "127.0.0.1",
        "USER": "root",
        "NAME": SCRATCH.name,
    },
}
DATABASES = {"default": _databases[os.environ["BENCHMARK_DATABASE"]]}
# Each repeat that is held back is logged, which would fill the terminal.
LOGGING = {"version": 1, "loggers": {"django_idemmail": {"level": "ERROR"}}}
