from benchmarks.harness.settings import *  # noqa: F403
from benchmarks.harness.settings import INSTALLED_APPS
from tests import settings as site

INSTALLED_APPS = list(dict.fromkeys([*site.INSTALLED_APPS, *INSTALLED_APPS]))
MIDDLEWARE = site.MIDDLEWARE
TEMPLATES = site.TEMPLATES
ROOT_URLCONF = site.ROOT_URLCONF
