"""The example shop. For trying things on your own machine only."""

import os
from pathlib import Path

import django

SECRET_KEY = "the example shop keeps no secrets"
DEBUG = True
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "example_project.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_idemmail",
    "example_project.shop",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                f"django.{name}"
                for name in (
                    "template.context_processors.request",
                    "contrib.auth.context_processors.auth",
                    "contrib.messages.context_processors.messages",
                )
            ]
        },
    }
]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("SHOP_DATABASE", Path(__file__).with_name("shop.sqlite3")),
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}

DEFAULT_FROM_EMAIL = "Example Shop <shop@example.com>"
if django.VERSION >= (6, 1):
    MAILERS = {
        "default": {
            "BACKEND": "django_idemmail.backends.EmailBackend",
            "OPTIONS": {"host": "127.0.0.1", "port": 1025},
        }
    }
else:
    EMAIL_BACKEND = "django_idemmail.backends.EmailBackend"
    EMAIL_HOST, EMAIL_PORT = "127.0.0.1", 1025

# Receipts hold no secrets, so the admin may show them for a day.
IDEMMAIL = {"KEEP_CONTENT": 24 * 60 * 60}
