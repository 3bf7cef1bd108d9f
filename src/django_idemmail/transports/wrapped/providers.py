"""What is particular to each provider. Nothing here imports a provider's package."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django_idemmail.clock import MINUTE
from django_idemmail.transports.attempt import Fault
from django_idemmail.transports.base import MOST_OF_A_DAY, Supports


@dataclass(frozen=True)
class Provider:
    """Only what HTTP's statuses and Anymail's do not tell needs saying."""

    name: str
    module: str
    """Where its backend is defined."""
    features: tuple[str, ...] = ("templates", "scheduling", "metadata")
    results: str = ""
    """The field of a reply that lists a result for each message of a batch."""
    code: Callable[[Any], object] = lambda result: None
    """Finds the error's code in a reply, or in one result. Nothing means success."""
    codes: Mapping[Fault, str] = field(default_factory=dict)
    """Separated by spaces. Write `status/code` for one that counts only under that status."""
    phrases: Mapping[str, Fault] = field(default_factory=dict)
    """For errors that have no code of their own."""
    keys_for: float = 0
    key_field: str = ""
    """It takes our key as a UUID in this field of `headers` in the body, not as an HTTP header."""

    @property
    def supports(self) -> Supports:
        features: dict[str, Any] = dict.fromkeys(self.features, True)
        dialect = "" if "mime" in features else self.name
        return Supports(keys_for=self.keys_for, dialect=dialect, any_attribute=True, **features)

    def codes_in(self, reply: Any) -> list[str]:
        """One for each message of the request; empty where there is no error."""
        if isinstance(reply, dict):
            reply = reply.get(self.results, [reply])
        return [self._code_of(result) for result in reply] if isinstance(reply, list) else []

    def _code_of(self, result: Any) -> str:
        try:
            return str(self.code(result) or "")
        except (LookupError, TypeError, AttributeError):
            return ""

    def fault(self, status: int, code: str) -> Fault | None:
        forms = {code, f"{status}/{code}"}
        return next((one for one, codes in self.codes.items() if forms & {*codes.split()}), None)


def _ses_code(result: Any) -> object:
    if "Status" in result:
        return result["Status"] != "SUCCESS" and result["Status"]
    return result["Error"]["Code"]


_SES: dict[str, Any] = {
    "results": "BulkEmailEntryResults",
    "code": _ses_code,
    "codes": {
        Fault.ACCOUNT: "AccessDenied AccessDeniedException ExpiredToken ExpiredTokenException "
        "InvalidClientTokenId InvalidSignatureException SignatureDoesNotMatch "
        "UnrecognizedClientException AccountSuspendedException AccountSendingPausedException "
        "SendingPausedException LimitExceededException ACCOUNT_SUSPENDED ACCOUNT_SENDING_PAUSED "
        "ACCOUNT_DAILY_QUOTA_EXCEEDED",
        Fault.POLICY: "MessageRejected MailFromDomainNotVerifiedException "
        "ConfigurationSetDoesNotExist ConfigurationSetSendingPausedException MESSAGE_REJECTED "
        "MAIL_FROM_DOMAIN_NOT_VERIFIED CONFIGURATION_SET_NOT_FOUND "
        "CONFIGURATION_SET_SENDING_PAUSED",
        Fault.LOAD: "Throttling ThrottlingException ACCOUNT_THROTTLED",
        Fault.PASSING: "TRANSIENT_FAILURE",
        Fault.MESSAGE: "NotFoundException TEMPLATE_NOT_FOUND INVALID_PARAMETER "
        "INVALID_SENDING_POOL_NAME FAILED",
    },
    "phrases": {"Daily message quota exceeded": Fault.ACCOUNT},
}

PROVIDERS = [
    Provider("Amazon SES", "anymail.backends.amazon_ses", ("templates", "metadata"), **_SES),
    Provider("django-ses", "django_ses", ("mime",), **_SES),
    Provider(
        "Brevo",
        "anymail.backends.brevo",
        code=lambda reply: reply["code"],
        codes={
            Fault.ACCOUNT: "account_under_validation not_enough_credits permission_denied",
            Fault.REPEAT: "duplicate_parameter",
        },
        keys_for=14 * MINUTE,  # Its pages say 30 minutes, and older ones 15.
        key_field="idempotencyKey",
    ),
    Provider(
        "MailerSend",
        "anymail.backends.mailersend",
        ("templates", "scheduling"),
        phrases={"MS42901": Fault.ACCOUNT},
    ),
    Provider(
        "Mailgun",
        "anymail.backends.mailgun",
        phrases={"Mailgun Magnificent API": Fault.ACCOUNT},  # With a 200, for a wrong path.
    ),
    Provider("Mailjet", "anymail.backends.mailjet", ("templates", "metadata")),
    Provider("Mailtrap", "anymail.backends.mailtrap", ("templates", "metadata")),
    Provider(
        "Mandrill",
        "anymail.backends.mandrill",
        code=lambda reply: reply["name"],  # Every error comes with a 500.
        codes={
            Fault.ACCOUNT: "Invalid_Key PaymentRequired",
            Fault.MESSAGE: "ValidationError Unknown_Template Unknown_Subaccount",
        },
        phrases={'"unsigned"': Fault.POLICY, '"invalid-sender"': Fault.POLICY},
    ),
    Provider(
        "Postal",
        "anymail.backends.postal",
        (),
        # Every error comes with a 200.
        code=lambda reply: reply["status"] != "success" and reply["data"].get("code", "Parameter"),
        codes={
            Fault.ACCOUNT: "AccessDenied InvalidServerAPIKey ServerSuspended",
            Fault.POLICY: "UnauthenticatedFromAddress",
            Fault.MESSAGE: "Parameter ValidationError NoRecipients NoContent FromAddressMissing "
            "TooManyToAddresses TooManyCCAddresses TooManyBCCAddresses AttachmentMissingName "
            "AttachmentMissingData",
        },
    ),
    Provider(
        "Postmark",
        "anymail.backends.postmark",
        ("templates", "metadata"),
        code=lambda result: result["ErrorCode"],
        codes={
            Fault.ACCOUNT: "10 405",
            Fault.OUTAGE: "100",
            Fault.POLICY: "400 401 412",
            Fault.RECIPIENT: "406",
            Fault.MESSAGE: "300 1101",
        },
    ),
    Provider(
        "Resend",
        "anymail.backends.resend",
        ("scheduling", "metadata"),
        code=lambda reply: reply["name"],
        codes={
            Fault.ACCOUNT: "invalid_api_key daily_quota_exceeded monthly_quota_exceeded",
            Fault.UNKNOWN: "concurrent_idempotent_requests",
            Fault.REPEAT: "invalid_idempotent_request",
        },
        keys_for=MOST_OF_A_DAY,
    ),
    Provider(
        "Scaleway",
        "anymail.backends.scaleway",
        ("metadata",),
        phrases={"quotas_exceeded": Fault.ACCOUNT},
    ),
    Provider("SendGrid", "anymail.backends.sendgrid"),
    Provider(
        "SparkPost",
        "anymail.backends.sparkpost",
        code=lambda reply: "results" not in reply and reply["errors"][0]["code"],
        codes={
            Fault.ACCOUNT: "2101 2102",  # The hourly and the daily limit.
            Fault.RECIPIENT: "1902",  # Suppressed.
            Fault.UNKNOWN: "409/1601",
            Fault.REPEAT: "409/1600",  # With a 404, the code is for a missing template.
        },
        phrases={"Exceed Sending Limit": Fault.ACCOUNT},
        keys_for=MOST_OF_A_DAY,
    ),
    Provider("Unisender Go", "anymail.backends.unisender_go"),
    Provider("Anymail's test backend", "anymail.backends.test"),
]
_BY_MODULE = {provider.module: provider for provider in PROVIDERS}


def is_anymail(backend_class: type) -> bool:
    return any(cls.__module__ == "anymail.backends.base" for cls in backend_class.__mro__)


def provider_of(backend_class: type) -> Provider | None:
    modules = [cls.__module__ for cls in backend_class.__mro__]
    known = next((_BY_MODULE[module] for module in modules if module in _BY_MODULE), None)
    if not known and is_anymail(backend_class):
        return Provider(backend_class.__module__, backend_class.__module__, ())
    return known
