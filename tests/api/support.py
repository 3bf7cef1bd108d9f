"""A client for the API, and the requests that most tests start from."""

import json

from django.test import Client

from django_idemmail.api.view_key import ViewKey
from django_idemmail.database import Database
from django_idemmail.keys.derive import Key
from django_idemmail.models import ApiKey, Template
from tests.support.factories import WorkspaceFactory

RECEIPT = {
    "from": "shop@example.com",
    "to": "ann@example.com",
    "subject": "Receipt",
    "text": "Thank you.",
}
LATER = "2099-01-31T09:00:00Z"


def parcel(number=77, **fields):
    params = {"email": "ann@example.com", "parcel": number}
    return {"template_id": "parcel", "template_params": params, **fields}


class Api:
    """Holds one API key, in a new workspace unless one is given."""

    def __init__(self, workspace=None, **key_fields):
        self.workspace = workspace or WorkspaceFactory()
        name = f"key {self.workspace.apikey_set.count()}"
        self.api_key = ApiKey(workspace=self.workspace, name=name, **key_fields)
        self.secret = self.api_key.issue()
        self.headers = {"Authorization": f"Bearer {self.secret}"}

    def request(self, method, path, body=b"", key=None, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body)
        headers = self.headers | headers | ({} if key is None else {"Idempotency-Key": key})
        return Client().generic(method, path, data, "application/json", headers=headers)

    def get(self, path):
        return self.request("GET", path)

    def post(self, path, body=b"", key=None):
        return self.request("POST", path, body, key)

    def send(self, key=None, **fields):
        return self.post("/v2/emails", RECEIPT | fields, key)

    def sent(self, key=None, **fields):
        """The path of a new email."""
        return f"/v2/emails/{created(self.send(key, **fields))['id']}"

    def send_parcel(self, key=None, number=77, **fields):
        return self.post("/v1/send", parcel(number, **fields), key)

    def batch(self, messages, key=None):
        response = self.post("/v1/send-batch", {"messages": messages}, key)
        assert response.status_code == 200, response.content
        return response.json()["results"]

    def add_template(self, **fields):
        defaults = {
            "name": "Parcel",
            "alias": "parcel",
            "from_email": "shop@example.com",
            "to": "{{email}}",
            "subject": "Parcel {{parcel}}",
            "text": "It is on its way.",
        }
        return Template.objects.create(workspace=self.workspace, **defaults | fields)

    def limit(self, **limits):
        vars(self.workspace).update(limits)
        self.workspace.save(update_fields=list(limits))

    @property
    def credits(self):
        self.workspace.refresh_from_db()
        return self.workspace.credits


def hold(api, key):
    """Lock a key, as an owner does that is still at work."""
    assert ViewKey(Database(), Key.explicit(key, api.workspace.pk)).claim() is None


def created(response):
    assert response.status_code == 201, response.content
    return response.json()


def refusal(response):
    """The status, and the name that its protocol gives the error."""
    error = response.json()["error"]
    return response.status_code, error["code"] if isinstance(error, dict) else error
