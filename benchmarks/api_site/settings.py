import json
import os

from benchmarks.harness.settings import *  # noqa: F403
from benchmarks.harness.settings import DATABASES

INSTALLED_APPS = ["django_idemmail", "drf_idempotency", "benchmarks.api_site"]
ROOT_URLCONF = "benchmarks.api_site.urls"
DATABASES["default"] |= json.loads(os.environ.get("BENCHMARK_CONNECTION", "{}"))
REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "UNAUTHENTICATED_USER": None,
}
# Accepting is what is measured; other suites measure delivery.
IDEMMAIL = {"DELIVERY": "worker"}
