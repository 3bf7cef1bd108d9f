"""What each provider answers, after its documentation and its backend's source."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.providers.server import reply

ANN, BOB = "ann@example.com", "bob@example.com"
ID = "4711"


@dataclass
class Script:
    """Answers to an email for Ann and Bob. None where the provider has no such answer."""

    backend: str
    options: Callable[[str], dict]
    """Given the server's address."""
    accepted: Callable
    rejected: Callable
    """Something is wrong with the message."""
    bad_key: Callable
    bob_refused: Callable | None = None
    both_refused: Callable | None = None
    account: dict[str, Callable] = field(default_factory=dict)
    """Other refusals of the whole account."""
    throttled: Callable = field(default_factory=lambda: reply(429, {"message": "Slow down"}))
    provider_id: str | None = ID
    """None if the backend makes one up."""
    takes_keys: bool = False
    needs_boto: bool = False


def anymail(name, credentials=("api_key",), **answers):
    def options(url):
        return {"api_url": url, **dict.fromkeys(credentials, "secret")}

    return Script(f"anymail.backends.{name}.EmailBackend", options, **answers)


def brevo(name):
    def error(status, code):
        return reply(status, {"code": code, "message": "No"})

    return anymail(
        name,
        accepted=reply(201, {"messageId": ID}),
        rejected=error(400, "invalid_parameter"),
        bad_key=error(401, "unauthorized"),
        account={
            "credits": error(402, "not_enough_credits"),
            "review": error(400, "account_under_validation"),
            "inactive": error(403, "permission_denied"),
        },
        takes_keys=True,
    )


def mailersend_suppressed(kind, *addresses, **headers):
    warning = {"type": kind, "recipients": [{"email": address} for address in addresses]}
    return reply(202, {"warnings": [warning]}, **headers)


def mailjet_sent(*addresses):
    return {"Status": "success", "To": [{"Email": to, "MessageID": ID} for to in addresses]}


MAILJET_ERROR = {"Status": "error", "Errors": [{"ErrorCode": "send-0003", "StatusCode": 400}]}


def mandrill_results(ann, bob, reason="hard-bounce"):
    return reply(
        200,
        [
            {
                "email": to,
                "status": status,
                "_id": ID,
                "reject_reason": reason if status == "rejected" else None,
            }
            for to, status in [(ANN, ann), (BOB, bob)]
        ],
    )


def mandrill_error(name):
    return reply(500, {"status": "error", "code": -1, "name": name, "message": "No"})


def postal_error(code):
    return reply(200, {"status": "error", "data": {"code": code, "message": "No"}})


def postmark_error(code, text="No", status=422):
    return reply(status, {"ErrorCode": code, "Message": text})


def postmark_sent(to, text="OK"):
    return {"ErrorCode": 0, "Message": text, "MessageID": ID, "To": to}


def postmark_inactive(addresses):
    return f"Found inactive addresses: {addresses}. Inactive recipients have bounced."


def resend_error(status, name):
    return reply(status, {"statusCode": status, "name": name, "message": "No"})


def scaleway_results(ann, bob):
    results = [(ANN, ann), (BOB, bob)]
    return reply(200, {"emails": [{"id": ID, "mail_rcpt": to, "status": s} for to, s in results]})


def sparkpost_results(accepted):
    totals = {"total_accepted_recipients": accepted, "total_rejected_recipients": 2 - accepted}
    return reply(200, {"results": {"id": ID, **totals}})


def sparkpost_error(status, code):
    return reply(status, {"errors": [{"message": "No", "code": code}]})


def unisender_results(*accepted):
    failed = {to: "unsubscribed" for to in (ANN, BOB) if to not in accepted}
    return reply(200, {"job_id": ID, "emails": accepted, "failed_emails": failed})


def ses_error(status, code, text="No"):
    return reply(status, {"message": text}, x_amzn_ErrorType=code)


def ses_v1_error(status, code, text="No"):
    error = f"<Error><Type>Sender</Type><Code>{code}</Code><Message>{text}</Message></Error>"
    return reply(status, f"<ErrorResponse>{error}</ErrorResponse>".encode(), "text/xml")


def ses_template_results(*statuses):
    results = [
        {"Status": status, **({"MessageId": ID} if status == "SUCCESS" else {})}
        for status in statuses
    ]
    return reply(200, {"BulkEmailEntryResults": results})


def anymail_ses_options(url):
    login = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
    return {"client_params": {"endpoint_url": url, "region_name": "eu-west-1", **login}}


def django_ses_options(url):
    login = {"aws_access_key": "id", "aws_secret_key": "secret", "aws_auto_throttle": "0"}
    return {"aws_region_endpoint": url, "aws_region_name": "eu-west-1", **login}


SES_V2 = {
    "accepted": reply(200, {"MessageId": ID}, x_amzn_RequestId="1"),
    "rejected": ses_error(400, "BadRequestException"),
    "bad_key": ses_error(403, "UnrecognizedClientException"),
    "throttled": ses_error(429, "TooManyRequestsException", "Maximum sending rate exceeded."),
    "account": {
        "paused": ses_error(400, "SendingPausedException"),
        "suspended": ses_error(400, "AccountSuspendedException"),
        "quota": ses_error(429, "TooManyRequestsException", "Daily message quota exceeded."),
    },
    "needs_boto": True,
}
SES_V1_SENT = (
    f"<SendRawEmailResponse><SendRawEmailResult><MessageId>{ID}</MessageId></SendRawEmailResult>"
    "<ResponseMetadata><RequestId>1</RequestId></ResponseMetadata></SendRawEmailResponse>"
)

SCRIPTS = {
    "amazon_ses": Script("anymail.backends.amazon_ses.EmailBackend", anymail_ses_options, **SES_V2),
    "django_ses_v2": Script(
        "django_ses.SESBackend",
        lambda url: django_ses_options(url) | {"use_ses_v2": True},
        **SES_V2,
    ),
    "django_ses": Script(
        "django_ses.SESBackend",
        django_ses_options,
        accepted=reply(200, SES_V1_SENT.encode(), "text/xml"),
        rejected=ses_v1_error(400, "InvalidParameterValue"),
        bad_key=ses_v1_error(403, "InvalidClientTokenId"),
        throttled=ses_v1_error(400, "Throttling", "Maximum sending rate exceeded."),
        account={
            "paused": ses_v1_error(400, "AccountSendingPausedException"),
            "quota": ses_v1_error(400, "Throttling", "Daily message quota exceeded."),
        },
        needs_boto=True,
    ),
    "brevo": brevo("brevo"),
    "sendinblue": brevo("sendinblue"),
    "mailersend": anymail(
        "mailersend",
        ["api_token"],
        accepted=reply(202, content_type="text/html", X_Message_Id=ID),
        bob_refused=mailersend_suppressed("SOME_SUPPRESSED", BOB, X_Message_Id=ID),
        both_refused=mailersend_suppressed("ALL_SUPPRESSED", ANN, BOB),
        rejected=reply(422, {"message": "The subject is required. #MS42209"}),
        bad_key=reply(401, {"message": "Unauthenticated."}),
        account={"quota": reply(429, {"message": "The daily quota is reached. #MS42901"})},
    ),
    "mailgun": anymail(
        "mailgun",
        accepted=reply(200, {"id": ID, "message": "Queued. Thank you."}),
        rejected=reply(400, {"message": "Need at least one of 'text' or 'html'"}),
        bad_key=reply(401, b"Forbidden", "text/plain"),
        account={"wrong path": reply(200, b"Mailgun Magnificent API", "text/plain")},
    ),
    "mailjet": anymail(
        "mailjet",
        ["api_key", "secret_key"],
        accepted=reply(200, {"Messages": [mailjet_sent(ANN, BOB)]}),
        bob_refused=reply(400, {"Messages": [mailjet_sent(ANN), MAILJET_ERROR]}),
        rejected=reply(400, {"Messages": [MAILJET_ERROR]}),
        bad_key=reply(401, {"ErrorCode": "mj-0015", "StatusCode": 401}),
        throttled=reply(429, {"ErrorMessage": "Too many requests", "StatusCode": 429}),
    ),
    "mailtrap": anymail(
        "mailtrap",
        ["api_token"],
        accepted=reply(200, {"success": True, "message_ids": [ID, ID]}),
        rejected=reply(400, {"success": False, "errors": ["'subject' is required"]}),
        bad_key=reply(401, {"success": False, "errors": ["Unauthorized"]}),
    ),
    "mandrill": anymail(
        "mandrill",
        accepted=mandrill_results("sent", "scheduled"),
        bob_refused=mandrill_results("sent", "rejected"),
        both_refused=mandrill_results("invalid", "rejected"),
        rejected=mandrill_error("ValidationError"),
        bad_key=mandrill_error("Invalid_Key"),
        account={"unpaid": mandrill_error("PaymentRequired")},
    ),
    "postal": anymail(
        "postal",
        accepted=reply(
            200, {"status": "success", "data": {"messages": {ANN: {"id": ID}, BOB: {"id": ID}}}}
        ),
        rejected=postal_error("NoContent"),
        bad_key=postal_error("InvalidServerAPIKey"),
        account={"suspended": postal_error("ServerSuspended")},
    ),
    "postmark": anymail(
        "postmark",
        ["server_token"],
        accepted=reply(200, postmark_sent(f"{ANN}, {BOB}")),
        bob_refused=reply(200, postmark_sent(f"{ANN}, {BOB}", postmark_inactive(BOB))),
        both_refused=postmark_error(406, postmark_inactive(f"{ANN}, {BOB}")),
        rejected=postmark_error(300, "Provide either email TextBody or HtmlBody or both."),
        bad_key=postmark_error(10, status=401),
        account={"credits": postmark_error(405)},
    ),
    "resend": anymail(
        "resend",
        accepted=reply(200, {"id": ID}),
        rejected=resend_error(422, "missing_required_field"),
        bad_key=resend_error(403, "invalid_api_key"),
        throttled=resend_error(429, "rate_limit_exceeded"),
        account={
            "daily quota": resend_error(429, "daily_quota_exceeded"),
            "monthly quota": resend_error(429, "monthly_quota_exceeded"),
        },
        takes_keys=True,
    ),
    "scaleway": anymail(
        "scaleway",
        ["secret_key", "project_id"],
        accepted=scaleway_results("new", "sending"),
        bob_refused=scaleway_results("new", "failed"),
        rejected=reply(400, {"type": "invalid_arguments"}),
        bad_key=reply(401, {"type": "denied_authentication"}),
        account={"quota": reply(403, {"type": "quotas_exceeded"})},
    ),
    "sendgrid": anymail(
        "sendgrid",
        accepted=reply(202),
        rejected=reply(400, {"errors": [{"message": "The subject is required."}]}),
        bad_key=reply(401, {"errors": [{"message": "The authorization grant is invalid"}]}),
        account={"credits": reply(401, {"errors": [{"message": "Maximum credits exceeded"}]})},
        provider_id=None,
    ),
    "sparkpost": anymail(
        "sparkpost",
        accepted=sparkpost_results(2),
        both_refused=sparkpost_results(0),
        rejected=sparkpost_error(422, "1400"),
        bad_key=reply(401, {"errors": [{"message": "Unauthorized."}]}),
        account={"daily limit": sparkpost_error(420, "2102")},
        takes_keys=True,
    ),
    "unisender_go": anymail(
        "unisender_go",
        accepted=unisender_results(ANN, BOB),
        bob_refused=unisender_results(ANN),
        both_refused=unisender_results(),
        rejected=reply(400, {"status": "error", "code": 101, "message": "No"}),
        bad_key=reply(401, {"status": "error", "code": 102, "message": "No"}),
        provider_id=None,
    ),
}
