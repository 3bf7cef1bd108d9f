"""For gunicorn. The views are imported before it forks, instead of once in each worker."""

import gc
import resource

from django.urls import get_resolver
from django.utils.module_loading import import_string


def application(interface, memory=None):
    if memory:
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    handler = import_string(f"django.core.{interface}.get_{interface}_application")()
    get_resolver().resolve("/v2")
    gc.freeze()  # Or each worker copies and scans all that memory as it exits.
    return handler
