"""Credentials that a message carries for its service, such as a server token in `esp_extra`."""

import re
from typing import Any

from django_idemmail.message.content import Content

_CREDENTIAL = re.compile(
    r"token|secret|passw(or)?d|api[-_]?key|access[-_]?key|authorization|credential", re.IGNORECASE
)
# These fill a template. A token among them is part of the text, like one in a body.
_TEMPLATE_DATA = ("merge_data", "merge_global_data")
HIDDEN = "[hidden]"


def is_credential(name: object) -> bool:
    return isinstance(name, str) and "@" not in name and _CREDENTIAL.search(name) is not None


def has_credentials(content: Content) -> bool:
    if not (content.extras or content.headers):
        return False
    return shown_extras(content) != content.extras or any(map(is_credential, content.headers))


def shown_extras(content: Content) -> dict[str, Any]:
    """Its attributes for the service, with credentials hidden."""
    data = {name: content.extras[name] for name in _TEMPLATE_DATA if name in content.extras}
    return _hide(content.extras) | data


def shown_headers(content: Content) -> dict[str, Any]:
    return _hide(content.headers)


def _hide(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: HIDDEN if item and is_credential(name) else _hide(item)
            for name, item in value.items()
        }
    return list(map(_hide, value)) if isinstance(value, list) else value
