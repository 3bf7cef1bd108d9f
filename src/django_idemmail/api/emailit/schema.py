from importlib.util import find_spec
from typing import Any

from django_idemmail.api.emailit.base import EmailitViewSet
from django_idemmail.api.errors import ApiError, Cause
from django_idemmail.api.views import Answer


class SchemaViewSet(EmailitViewSet):
    sending_actions = ("retrieve",)

    def retrieve(self, request: Any) -> Answer:
        if not find_spec("drf_spectacular"):
            problem = "The schema needs django-idemmail to be installed with its 'openapi' extra."
            raise ApiError(Cause.NOT_FOUND, problem)
        from django_idemmail.api import openapi

        return Answer(openapi.schema(request.path.removesuffix("/v2/openapi.json") or "/"))
