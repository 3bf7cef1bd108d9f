"""The answers of both protocols, as OpenAPI describes them."""

from typing import Any

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
TIME: Schema = {"type": "string", "format": "date-time"}
NUMBER: Schema = {"type": "integer"}
FLAG: Schema = {"type": "boolean"}
ANY_OBJECT: Schema = {"type": "object"}


def maybe(schema: Schema) -> Schema:
    return schema | {"nullable": True}


def list_of(schema: Schema) -> Schema:
    return {"type": "array", "items": schema}


def shape(base: Schema | None = None, /, optional: Schema | None = None, **always: Any) -> Schema:
    """An object with the properties of `base` and more. `from_` stands for `from`."""
    base = base or {"properties": {}, "required": []}
    always = {name.removesuffix("_"): schema for name, schema in always.items()}
    return {
        "type": "object",
        "properties": base["properties"] | always | (optional or {}),
        "required": [*base["required"], *always],
        "additionalProperties": False,
    }


def page_of(item: Schema) -> Schema:
    return shape(data=list_of(item), next_page_url=maybe(TEXT), previous_page_url=maybe(TEXT))


_STRINGS = ANY_OBJECT | {"additionalProperties": TEXT}
_THING = shape(object=TEXT, id=TEXT)

EMAILIT_ERROR = shape(
    error=TEXT,
    optional={
        "message": TEXT,
        "validation_errors": list_of(TEXT),
        "existing": ANY_OBJECT,
        **dict.fromkeys(("statusCode", "limit", "current", "retry_after"), NUMBER),
    },
)
_STATE = shape(_THING, status=TEXT, scheduled_at=maybe(TIME))
DECIDED = shape(_STATE, message=TEXT, optional={"original_id": TEXT})
_EMAIL = shape(
    _STATE,
    token=TEXT,
    message_id=TEXT,
    from_=TEXT,
    cc=list_of(TEXT),
    bcc=list_of(TEXT),
    subject=TEXT,
    created_at=TIME,
    tracking=shape(loads=FLAG, clicks=FLAG),
)
ACCEPTED = shape(
    _EMAIL, to=list_of(TEXT), ids=_STRINGS, optional={"original_id": TEXT, "message": TEXT}
)
SUMMARY = shape(_EMAIL, type=TEXT, to=TEXT, size=NUMBER, updated_at=TIME, meta=_STRINGS)
BODY = shape(text=maybe(TEXT), html=maybe(TEXT))
_ATTACHMENT = shape(
    filename=maybe(TEXT),
    content_type=maybe(TEXT),
    size=NUMBER,
    content_id=maybe(TEXT),
    content_disposition=TEXT,
    optional={"content": TEXT | {"format": "byte"}},
)
ATTACHMENTS = shape(object=TEXT, data=list_of(_ATTACHMENT))
DESCRIBED = shape(
    SUMMARY, headers=_STRINGS, attachments=list_of(_ATTACHMENT), optional={"body": BODY}
)
RAW = shape(SUMMARY, raw=TEXT)

DELETED = shape(_THING, name=TEXT, deleted=FLAG)
_RESOURCE = shape(_THING, created_at=TIME, updated_at=TIME)
RESOURCES = {
    "template": shape(
        _RESOURCE,
        name=TEXT,
        alias=TEXT,
        from_=TEXT,
        to=TEXT,
        reply_to=TEXT,
        subject=TEXT,
        html=TEXT,
        text=TEXT,
        editor=TEXT,
    ),
    "domain": shape(
        _RESOURCE,
        name=TEXT,
        verified_at=maybe(TIME),
        dns_records=list_of(ANY_OBJECT),
        track_loads=FLAG,
        track_clicks=FLAG,
        optional={"message": TEXT},
    ),
    "api_key": shape(
        _RESOURCE,
        name=TEXT,
        scope=TEXT,
        sending_domain_id=maybe(TEXT),
        last_used_at=maybe(TIME),
        revoked_at=maybe(TIME),
        optional={"key": TEXT | {"description": "The secret, shown once."}},
    ),
    "audience": shape(_RESOURCE, name=TEXT, token=TEXT),
    "suppression": shape(_RESOURCE, email=TEXT, type=TEXT, reason=TEXT, keep_until=maybe(TIME)),
    "contact": shape(
        _RESOURCE,
        email=TEXT,
        first_name=TEXT,
        last_name=TEXT,
        custom_fields=ANY_OBJECT,
        unsubscribed=FLAG,
        audiences=list_of(TEXT),
    ),
}

FRONTMAIL_ERROR = shape(error=shape(code=TEXT, message=TEXT, details=ANY_OBJECT))
_MESSAGE = shape(message_id=TEXT, status=TEXT)
QUEUED = shape(_MESSAGE, status_token=TEXT)
_RESULTS = [shape(QUEUED, index=NUMBER, replayed=FLAG), shape(FRONTMAIL_ERROR, index=NUMBER)]
BATCH = shape(results=list_of({"oneOf": _RESULTS}))
_ITEM = shape(
    _MESSAGE,
    template_id=maybe(TEXT),
    service_id=maybe(TEXT),
    to=list_of(TEXT),
    subject=TEXT,
    created_at=TIME,
    sent_at=maybe(TIME),
)
MESSAGE = shape(_ITEM, events=list_of(shape(type=TEXT, at=TIME)))
HISTORY = shape(items=list_of(_ITEM), next_cursor=maybe(TEXT))
TEMPLATE = shape(
    template_id=TEXT,
    alias=TEXT,
    name=TEXT,
    params=list_of(shape(name=TEXT, type=TEXT, required=FLAG)),
)
TEMPLATES = shape(items=list_of(TEMPLATE))
