"""Events from Anymail's webhooks, which have checked who is calling."""

from collections.abc import Callable, Mapping
from typing import Any

from django_idemmail.models import Delivery
from django_idemmail.tracking.events import TrackingEvent, as_id, blames_address
from django_idemmail.tracking.recording import record
from django_idemmail.transports.labels import ID_NAME

_OUTCOMES = {
    **{outcome: outcome for outcome in Delivery.values},
    # The provider took the email, and then would not or could not pass it on.
    "rejected": Delivery.BOUNCED.value,
    "failed": Delivery.BOUNCED.value,
}
# Anymail calls these providers' passing failures and policy blocks "bounced" too.
_IS_SOFT: dict[str, Callable[[Any], object]] = {
    "Amazon SES": lambda raw: raw["bounce"]["bounceType"] != "Permanent",
    "Brevo": lambda raw: raw["event"] == "soft_bounce",
    "MailerSend": lambda raw: raw["data"]["type"] == "soft_bounced",
    "Mailgun": lambda raw: raw["event-data"]["reason"] in ("old", "espblock"),
    "Mailjet": lambda raw: not raw["hard_bounce"],
    "Mandrill": lambda raw: raw["event"] == "soft_bounce",
    "Postmark": lambda raw: raw["Type"] not in ("HardBounce", "BadEmailAddress"),
    "Resend": lambda raw: raw["data"]["bounce"]["type"] != "Permanent",
    "SendGrid": lambda raw: raw["type"] in ("blocked", "expired"),
    "SparkPost": lambda raw: str(raw["msys"]["message_event"]["bounce_class"]) not in ("10", "30"),
}


def on_tracking(sender: object, event: Any, esp_name: str, **kwargs: Any) -> None:
    """An error here fails the webhook's request, so the provider sends the event again."""
    metadata = event.metadata if isinstance(event.metadata, Mapping) else {}
    words = filter(None, (event.mta_response, event.description))
    tracked = TrackingEvent(
        outcome=_OUTCOMES.get(event.event_type, ""),
        email_id=as_id(metadata.get(ID_NAME)),
        provider_id=event.message_id,
        message_id=event.message_id,
        recipient=event.recipient,
        at=event.timestamp,
        reason=" ".join(map(str, words)) or event.reject_reason,
        permanent=_is_permanent(event, esp_name),
        reporter=esp_name,
    )
    record([tracked])


def _is_permanent(event: Any, esp_name: str) -> bool:
    try:
        if _IS_SOFT[esp_name](event.esp_event):
            return False
    except (LookupError, TypeError):  # The event does not say.
        pass
    hard = event.event_type == "bounced" or event.reject_reason in ("invalid", "bounced")
    return blames_address(event.mta_response, otherwise=hard)
