"""What each provider posts to Anymail's webhook, and where it finds a message's metadata."""

import base64
import hashlib
import hmac
import json
from dataclasses import dataclass
from email import message_from_bytes
from functools import cache
from urllib.parse import parse_qsl, urlencode

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from django.urls import include, path

urlpatterns = [path("anymail/", include("anymail.urls"))]

KEY, TIME, ISO_TIME = "secret", 1798884000, "2027-01-02T10:00:00Z"
REASON = "Mailbox says no"


@dataclass
class Happening:
    kind: str
    """delivered, hard, soft or complained"""
    to: str
    id: str
    metadata: dict

    def word(self, words):
        return words.split()[["delivered", "hard", "soft", "complained"].index(self.kind)]

    @property
    def headers(self):
        return [{"name": "X-Metadata", "value": json.dumps(self.metadata)}]


@cache
def _postal_key():
    return rsa.generate_private_key(65537, 1024)


def anymail_settings():
    public = _postal_key().public_key()
    der = public.public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    keys = "MAILERSEND_SIGNING_SECRET MAILGUN_WEBHOOK_SIGNING_KEY MANDRILL_WEBHOOK_KEY"
    return dict.fromkeys([*keys.split(), "UNISENDER_GO_API_KEY"], KEY) | {
        "WEBHOOK_SECRET": "user:password",
        "POSTAL_WEBHOOK_KEY": base64.b64encode(der).decode(),
    }


def _sign(text, algorithm="sha256"):
    return hmac.new(KEY.encode(), text.encode(), algorithm)


def amazon_ses(h):
    recipients = [{"emailAddress": h.to, "diagnosticCode": REASON}]
    event = {
        "notificationType": h.word("Delivery Bounce Bounce Complaint"),
        "mail": {"messageId": h.id, "destination": [h.to], "headers": h.headers},
        "delivery": {"recipients": [h.to]},
        "complaint": {"complainedRecipients": recipients},
        "bounce": {
            "bounceType": h.word("- Permanent Transient -"),
            "bounceSubType": "General",
            "bouncedRecipients": recipients,
        },
    }
    body = {"Type": "Notification", "MessageId": "1", "Timestamp": ISO_TIME}
    headers = {"X-Amz-Sns-Message-Type": "Notification", "X-Amz-Sns-Message-Id": "1"}
    return body | {"Message": json.dumps(event)}, headers


def brevo(h):
    event = {"event": h.word("delivered hard_bounce soft_bounce spam"), "ts_epoch": TIME * 1000}
    ids = {"message-id": h.id, "X-Mailin-custom": json.dumps(h.metadata)}
    return event | ids | {"email": h.to, "reason": REASON}, {}


def mailersend(h):
    kind = h.word("delivered hard_bounced soft_bounced spam_complaints")
    data = {"type": kind, "recipient": h.to, "message_id": h.id, "meta": {"bounce_reason": REASON}}
    body = {"type": f"activity.{kind}", "created_at": ISO_TIME, "data": data}
    return body, {"Signature": _sign(json.dumps(body)).hexdigest()}


def mailgun(h):
    data = {
        "event": h.word("delivered failed failed complained"),
        "severity": "permanent",
        "reason": h.word("- bounce old -"),
        "timestamp": TIME,
        "recipient": h.to,
        "message": {"headers": {"message-id": h.id.strip("<>")}},
        "user-variables": h.metadata,
        "delivery-status": {"message": REASON},
    }
    signature = {"timestamp": TIME, "token": "t", "signature": _sign(f"{TIME}t").hexdigest()}
    return {"signature": signature, "event-data": data}, {}


def mailjet(h):
    event = {"event": h.word("sent bounce bounce spam"), "hard_bounce": h.kind == "hard"}
    ids = {"MessageID": h.id, "Payload": json.dumps(h.metadata)}
    return [event | ids | {"time": TIME, "email": h.to, "smtp_reply": REASON}], {}


def mailtrap(h):
    event = {"event": h.word("delivery bounce reject spam"), "timestamp": TIME, "email": h.to}
    ids = {"message_id": h.id, "custom_variables": h.metadata}
    return {"events": [event | ids | {"response": REASON}]}, {}


def mandrill(h):
    event = {"event": h.word("send hard_bounce soft_bounce spam"), "ts": TIME, "_id": h.id}
    events = json.dumps([event | {"msg": {"email": h.to, "metadata": h.metadata, "diag": REASON}}])
    url = "http://user:password@testserver/anymail/mandrill/tracking/"
    signature = base64.b64encode(_sign(f"{url}mandrill_events{events}", "sha1").digest())
    return urlencode({"mandrill_events": events}), {"X-Mandrill-Signature": signature.decode()}


def postal(h):
    payload = {
        "status": h.word("Sent HardFail HardFail Held"),
        "output": f"{h.word('250 5.1.1 5.2.2 -')} {REASON}",
        "message": {"id": int(h.id), "to": h.to},
    }
    body = {"timestamp": TIME, "payload": payload}
    signature = _postal_key().sign(json.dumps(body).encode(), padding.PKCS1v15(), hashes.SHA1())
    return body, {"X-Postal-Signature": base64.b64encode(signature).decode()}


def postmark(h):
    return {
        "RecordType": h.word("Delivery Bounce Bounce SpamComplaint"),
        "Type": h.word("- HardBounce SoftBounce SpamComplaint"),
        "MessageID": h.id,
        "Email": h.to,
        "BouncedAt": ISO_TIME,
        "Metadata": h.metadata,
        "Details": REASON,
    }, {}


def resend(h):
    bounce = {"message": REASON, "type": h.word("- Permanent Transient -")}
    data = {"email_id": h.id, "to": [h.to], "headers": h.headers, "bounce": bounce}
    kind = h.word("delivered bounced bounced complained")
    return {"type": f"email.{kind}", "created_at": ISO_TIME, "data": data}, {}


def sendgrid(h):
    event = {"event": h.word("delivered bounce bounce spamreport"), "timestamp": TIME}
    more = {"type": h.word("- bounce blocked -"), "reason": REASON, "smtp-id": h.id}
    return [event | more | h.metadata | {"email": h.to}], {}


def sparkpost(h):
    event = {"type": h.word("delivery bounce bounce spam_complaint"), "timestamp": str(TIME)}
    ids = {"transmission_id": h.id, "rcpt_meta": h.metadata, "raw_rcpt_to": h.to}
    more = {"bounce_class": h.word("- 10 22 -"), "raw_reason": REASON}
    return [{"msys": {"message_event": event | ids | more}}], {}


def unisender_go(h):
    data = {
        "status": h.word("delivered hard_bounced hard_bounced spam"),
        "job_id": h.id,
        "email": h.to,
        "metadata": h.metadata,
        "event_time": "2027-01-02 10:00:00",
        "delivery_info": {"destination_response": f"{h.word('250 5.1.1 5.2.2 -')} {REASON}"},
    }
    events = [{"event_name": "transactional_email_status", "event_data": data}]
    body = {"auth": KEY, "events_by_user": [{"events": events}]}
    return body | {"auth": hashlib.md5(json.dumps(body).encode()).hexdigest()}, {}


PAYLOADS = {
    build.__name__: build
    for build in (
        *(amazon_ses, brevo, mailersend, mailgun, mailjet, mailtrap, mandrill, postal, postmark),
        *(resend, sendgrid, sparkpost, unisender_go),
    )
}


def post(client, name, happening, login="user:password"):
    body, headers = PAYLOADS[name](happening)
    headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    form = isinstance(body, str)
    return client.post(
        f"/anymail/{name}/tracking/",
        body if form else json.dumps(body),
        "application/x-www-form-urlencoded" if form else "application/json",
        headers=headers,
    )


def _ses_metadata(request):
    mime = message_from_bytes(base64.b64decode(request.json["Content"]["Raw"]["Data"]))
    return json.loads(mime["X-Metadata"])


METADATA_IN_REQUEST = {
    "amazon_ses": _ses_metadata,
    "brevo": lambda r: json.loads(r.json["headers"]["X-Mailin-custom"]),
    "mailgun": lambda r: {k[2:]: v for k, v in parse_qsl(r.body.decode()) if k[:2] == "v:"},
    "mailjet": lambda r: json.loads(r.json["Globals"]["EventPayload"]),
    "mailtrap": lambda r: r.json["custom_variables"],
    "mandrill": lambda r: r.json["message"]["metadata"],
    "postmark": lambda r: r.json["Metadata"],
    "resend": lambda r: json.loads(r.json["headers"]["X-Metadata"]),
    "sendgrid": lambda r: r.json["custom_args"],
    "sparkpost": lambda r: r.json["metadata"],
    "unisender_go": lambda r: r.json["message"]["global_metadata"],
}
SMTP_HOSTS = {
    "amazon_ses": ("email-smtp.eu-west-1.amazonaws.com", lambda m: json.loads(m["X-Metadata"])),
    "brevo": ("smtp-relay.brevo.com", lambda m: json.loads(m["X-Mailin-custom"])),
    "mailgun": ("smtp.eu.mailgun.org", lambda m: json.loads(m["X-Mailgun-Variables"])),
    "mailjet": ("in-v3.mailjet.com", lambda m: json.loads(m["X-MJ-EventPayload"])),
    "mailtrap": ("live.smtp.mailtrap.io", lambda m: json.loads(m["X-MT-Custom-Variables"])),
    "mandrill": ("smtp.mandrillapp.com", lambda m: json.loads(m["X-MC-Metadata"])),
    "postmark": ("smtp.postmarkapp.com", lambda m: {"idemmail_id": m["X-PM-Metadata-idemmail_id"]}),
    "resend": ("smtp.resend.com", lambda m: json.loads(m["X-Metadata"])),
    "sendgrid": ("smtp.sendgrid.net", lambda m: json.loads(m["X-SMTPAPI"])["unique_args"]),
    "sparkpost": ("smtp.sparkpostmail.com", lambda m: json.loads(m["X-MSYS-API"])["metadata"]),
}
