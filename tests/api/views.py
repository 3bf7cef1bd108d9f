"""A project's own views. Each run leaves a Group, so a rollback shows."""

from uuid import uuid4

from django.contrib.auth.models import Group
from django.http import StreamingHttpResponse
from django.urls import include, path
from rest_framework.decorators import api_view
from rest_framework.exceptions import ValidationError
from rest_framework.response import Response
from rest_framework.views import APIView

from django_idemmail.api import idempotent

while_running = []


def work(request):
    group = Group.objects.create(name=uuid4().hex)
    while while_running:
        while_running.pop()()
    match request.query_params.get("then"):
        case "raise":
            raise ValidationError("No.")
        case "crash":
            raise ZeroDivisionError
        case "refuse":
            return Response(status=402)
        case "stream":
            return StreamingHttpResponse([b"once"])
    sizes = [len(file.read()) for file in request.FILES.values()]
    response = Response({"name": group.name, "sizes": sizes}, 201, headers={"Location": "/there"})
    response.set_cookie("private", "1")
    response["Set-Cookie"] = "raw=1"
    return response


class Method(APIView):
    @idempotent
    def post(self, request):
        return work(request)

    get = post


def tenant(request):
    Group.objects.exists()  # As a real lookup would, it fixes a repeatable-read snapshot.
    return request.headers["X-Tenant"]


def pair(request):
    return request.headers["X-Tenant"], request.user


urlpatterns = [
    path("pair", api_view(["POST"])(idempotent(scope=pair)(work))),
    path("method", Method.as_view()),
    path("function", api_view(["POST"])(idempotent(work))),
    path("strict", api_view(["POST"])(idempotent(required=True, scope=tenant)(work))),
    path("unread", api_view(["POST"])(idempotent(lambda request: Response(status=201)))),
    path("", include("django_idemmail.urls")),
]
