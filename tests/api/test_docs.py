"""The examples of docs/api.md, as they are written."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from django.contrib.auth.models import Group, User
from rest_framework.test import APIRequestFactory, force_authenticate

from django_idemmail.models import Email
from tests.support.processes import ROOT, environment, wait_until


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_curl_examples(transactional_db, live_server, smtp):
    set_up, send, templates = examples("sh")
    set_up = set_up.replace("python manage.py", f"{sys.executable} -m django")
    script = "\n".join([set_up, f"URL={live_server.url}", send, send, templates])
    script = script.replace("curl ", r"curl -s --noproxy '*' -w '\n%{http_code}\n' ")
    printed = subprocess.check_output(["sh", "-ec", script], cwd=ROOT, env=environment(), text=True)
    assert printed.splitlines()[1::2] == ["201", "200", "201", "202", "200"]
    wait_until(lambda: Email.objects.filter(status="sent").count() == 3)
    assert sorted(smtp.subjects) == ["Parcel 77", "Parcel 78", "Receipt 1042"]


def test_the_error_examples(api):
    answers = [api.send(to=None).json(), api.send_parcel(template_id="x").json()]
    assert answers == list(map(json.loads, examples("json")))


def test_the_decorator_example(db):
    names = {"Order": Group}
    exec(examples("python")[1], names)
    for _ in range(2):
        request = APIRequestFactory().post("/", {"name": "A"}, headers={"Idempotency-Key": "k"})
        force_authenticate(request, User(pk=1))
        assert json.loads(names["place_order"](request).content) == {"id": Group.objects.get().pk}
