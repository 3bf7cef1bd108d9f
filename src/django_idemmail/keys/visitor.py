"""Who caused the mail that is being sent, as far as the current request tells."""

import hashlib

from django.conf import settings
from django.http import parse_cookie

from django_idemmail import request


def current_visitor() -> str:
    """A hash, or nothing for a sender who is nobody in particular."""
    if (current := request.current()) is None:
        return ""
    cookies = parse_cookie(current.cookies)
    marks = [cookies.get(settings.SESSION_COOKIE_NAME), cookies.get(settings.CSRF_COOKIE_NAME)]
    # Django gives a new session for a new password. Who logs in by token changes just as much.
    marks += [current.authorization, current.new_password]
    return hashlib.sha256(repr(marks).encode()).hexdigest()[:32] if any(marks) else ""
