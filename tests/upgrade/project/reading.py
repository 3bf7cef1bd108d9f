"""Steps that look at history, or act on it, through the API and the admin."""

import hashlib
import html
import re
from base64 import b64decode
from uuid import UUID

from django.urls import reverse

from tests.upgrade.project.sending import api, post, staff


def checksum(data):
    """Of all but the MIME boundaries, which are made anew each time."""
    return hashlib.sha256(re.sub(rb"={15}\d+==", b"", data)).hexdigest()


def history(secrets):
    """The workspace's emails, by subject."""
    listed = api(secrets["full"]).get("/v2/emails", {"limit": 100}).json()["data"]
    return {email["subject"]: email for email in listed}


def try_api_keys(secrets):
    path = f"/v2/emails/{history(secrets)['sent']['id']}"
    return {name: api(secret).get(path).status_code for name, secret in secrets.items()}


def read_in_api(secrets):
    client, found = api(secrets["full"]), {}
    for subject, email in history(secrets).items():
        shown = client.get(f"/v2/emails/{email['id']}").json()
        for file in shown["attachments"]:
            file["content"] = checksum(b64decode(file["content"]))
        raw = client.get(f"/v2/emails/{email['id']}/raw").json()["raw"]
        found[subject] = shown | {"raw": checksum(raw.encode())}
    return found


def read_in_admin(secrets):
    client, found = staff(), {}
    for subject, email in history(secrets).items():
        page, links = _admin_page(client, email)
        answers = [client.get(link) for link in links if re.search("download|attachment", link)]
        found[subject] = {
            "shows the text": "Příliš žluťoučký" in page or "sdrow nialp" in page,
            "downloads": {one["Content-Disposition"]: checksum(one.content) for one in answers},
        }
    return found


def resend(secrets):
    emails, client = history(secrets), staff()
    for subject in ("failed", "failed-sealed"):
        path = f"/v2/emails/{emails[subject]['id']}/retry"
        assert post(api(secrets["full"]), path, {}).status_code == 200
    for subject in ("unknown", "unknown-sealed", "sending", "sending-sealed", "canceled"):
        (link,) = {link for link in _admin_page(client, emails[subject])[1] if "resend" in link}
        form = client.get(link).text
        fields = dict(re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', form))
        assert client.post(link, fields).status_code == 302


def _admin_page(client, email):
    """Its text, and its links to further pages about the same email."""
    pk = UUID(email["id"].removeprefix("em_"))
    response = client.get(reverse("admin:django_idemmail_email_change", args=[pk]))
    assert response.status_code == 200
    links = re.findall(rf'href="(/[^"]*/{pk}/[^"]*)"', response.text)
    return response.text, list(map(html.unescape, links))
