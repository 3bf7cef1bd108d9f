"""Why a request is refused, and what each protocol calls that."""

import math
from enum import Enum
from typing import Any

from django_idemmail import clock, exceptions, templating
from django_idemmail.accept.allowance import LimitReached, OutOfCredits, seconds_left


class Cause(Enum):
    """Emailit's status and `error`, then Frontmail's status and `code`."""

    MALFORMED = 400, "Bad Request", 400, "bad_request"
    INVALID = 400, "Validation failed", 400, "invalid_body"
    INVALID_KEY = 400, "Invalid Idempotency-Key", 400, "invalid_idempotency_key"
    INVALID_VARIABLE = 400, "Validation failed", 422, "invalid_template_params"
    INVALID_RECIPIENT = 400, "Validation failed", 422, "invalid_recipient"
    UNRENDERABLE = 400, "Validation failed", 422, "template_render_failed"
    NO_API_KEY = 401, "Unauthorized", 401, "unauthorized"
    WRONG_API_KEY = 401, "Unauthorized", 401, "invalid_private_key"
    PUBLIC_KEY = 401, "Unauthorized", 403, "private_key_required"
    NO_CREDITS = 402, "Insufficient credits", 402, "insufficient_credits"
    FORBIDDEN = 403, "Forbidden", 403, "forbidden"
    NOT_FOUND = 404, "Not Found", 404, "not_found"
    NO_EMAIL = 404, "Email not found", 404, "message_not_found"
    NO_TEMPLATE = 404, "Template not found", 404, "template_not_found"
    NO_SERVICE = 404, "Not Found", 404, "service_not_found"
    WRONG_METHOD = 405, "Method Not Allowed", 405, "bad_request"
    CONFLICT = 409, "Conflict", 409, "conflict"
    KEY_CONFLICT = 409, "Conflict", 409, "idempotency_conflict"
    # Frontmail's clients never retry a 409.
    IN_PROGRESS = 409, "Idempotency key in progress", 503, "service_unavailable"
    TOO_LARGE = 413, "Message too large", 413, "payload_too_large"
    FOREIGN_DOMAIN = 422, "Domain not verified", 403, "forbidden"
    BLOCKED = 422, "Recipient blocked", 403, "recipient_blocked"
    WRONG_STATE = 422, "Unprocessable Entity", 409, "conflict"
    RATE_LIMIT = 429, "Rate limit exceeded", 429, "rate_limited"
    DAILY_LIMIT = 429, "Daily limit exceeded", 429, "rate_limited"
    INTERNAL = 500, "Internal Server Error", 500, "internal_error"
    STORE_DOWN = 503, "Idempotency unavailable", 503, "service_unavailable"

    def __init__(self, emailit_status: int, title: str, frontmail_status: int, code: str) -> None:
        self.emailit_status, self.title = emailit_status, title
        self.frontmail_status, self.code = frontmail_status, code


class ApiError(exceptions.IdemmailError):
    def __init__(
        self,
        cause: Cause,
        *problems: str,
        title: str = "",
        retry_after: float | None = None,
        **details: Any,
    ) -> None:
        """`title` replaces the cause's; `details` are further fields of the answer."""
        super().__init__(cause, *problems)
        self.cause, self.problems, self.title = cause, list(problems), title or cause.title
        self.retry_after = None if retry_after is None else math.ceil(retry_after)
        self.details = details

    def __str__(self) -> str:
        return " ".join(self.problems)


_CAUSES: dict[type[Exception], Cause] = {
    exceptions.InvalidIdempotencyKey: Cause.INVALID_KEY,
    exceptions.IdempotencyConflict: Cause.KEY_CONFLICT,
    exceptions.IdempotencyUnavailable: Cause.STORE_DOWN,
    exceptions.RecipientBlocked: Cause.BLOCKED,
    exceptions.UnsupportedMessage: Cause.UNRENDERABLE,
    OutOfCredits: Cause.NO_CREDITS,
}


def explain(error: Exception) -> ApiError | None:
    """None for an error that is no refusal but a fault of ours."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, LimitReached):
        return ApiError(
            Cause.DAILY_LIMIT if error.rate.period == clock.DAY else Cause.RATE_LIMIT,
            str(error),
            retry_after=seconds_left(error.rate.period),
            limit=error.rate.limit,
            current=error.current,
        )
    if isinstance(error, exceptions.RateLimitExceeded):
        return ApiError(Cause.RATE_LIMIT, str(error), retry_after=error.retry_after)
    if isinstance(error, exceptions.IdempotencyInProgress):
        return ApiError(Cause.IN_PROGRESS, str(error), retry_after=1)
    cause = _CAUSES.get(type(error))
    return ApiError(cause, str(error)) if cause else None


def drop_frames(error: BaseException) -> None:
    """Their variables hold the request's body, in a cycle that would outlast the request."""
    link: BaseException | None = error
    while link:
        link.__traceback__, link = None, link.__context__


def unfillable(error: templating.TemplateError) -> ApiError:
    cause = Cause.UNRENDERABLE
    if isinstance(error, templating.TooLong):
        cause = Cause.TOO_LARGE
    elif isinstance(error, templating.InvalidVariable):
        cause = Cause.INVALID_VARIABLE
    elif isinstance(error, templating.InvalidAddress) and error.part == "to":
        cause = Cause.INVALID_RECIPIENT
    return ApiError(cause, f"{error.part.removesuffix('_email')}: {error}")
