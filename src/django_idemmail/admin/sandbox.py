"""Responses that carry other people's HTML and files from the admin's own origin."""

import re

from django.http import HttpResponse
from django.utils.http import content_disposition_header

_POLICY = (
    "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)
# No policy stops `<link rel=preconnect>`, which can also hide in an iframe's srcdoc.
_REACHES_OUT = re.compile(r"<(?:link|meta|base|iframe|frame)(?=[\s/>])", re.IGNORECASE)
# Following a link could use up a login link, or unsubscribe the customer.
_LINK = re.compile(r"<(a|area)(?=[\s/])", re.IGNORECASE)


def _confined(response: HttpResponse) -> HttpResponse:
    response["Content-Security-Policy"] = _POLICY
    response["X-Content-Type-Options"] = "nosniff"
    response["X-DNS-Prefetch-Control"] = "off"
    response["X-Frame-Options"] = "SAMEORIGIN"
    response["Referrer-Policy"] = "no-referrer"
    return response


def inert(html: str) -> str:
    # Of two attributes the first counts, so links keep their look but lead nowhere.
    return _LINK.sub(r'<\1 href="about:blank" target="_blank"', _REACHES_OUT.sub("<wbr", html))


def page(html: str) -> HttpResponse:
    """Other people's HTML in it must be `inert()`."""
    body = html.encode(errors="replace")
    return _confined(HttpResponse(body, content_type="text/html; charset=utf-8"))


def preview(html: str) -> HttpResponse:
    return page(inert(html))


def download(data: bytes, name: str, mimetype: str = "application/octet-stream") -> HttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, name)}
    return _confined(HttpResponse(data, content_type=mimetype, headers=headers))
