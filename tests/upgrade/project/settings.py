import json
import os

import django

from tests.settings import *  # noqa: F403

_BACKEND = "django_idemmail.backends.EmailBackend"

DATABASES = {"default": json.loads(os.environ["DATABASE"])}
ROOT_URLCONF = "tests.upgrade.project.urls"
ALLOWED_HOSTS = ["testserver"]
IDEMMAIL = {"WORKSPACE": "shop", "RETRY": False, "CONTENT_WINDOW": 3600, "KEEP_CONTENT": 86400}

if django.VERSION >= (6, 1):
    _server = {"host": "127.0.0.1", "port": int(os.environ["SMTP_PORT"])}
    MAILERS = {"default": {"BACKEND": _BACKEND, "OPTIONS": _server}}
else:
    EMAIL_BACKEND, EMAIL_HOST, EMAIL_PORT = _BACKEND, "127.0.0.1", int(os.environ["SMTP_PORT"])
