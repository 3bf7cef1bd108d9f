import pytest

from django_idemmail.exceptions import (
    ConfigurationError,
    DeliveryFailed,
    DeliveryUnknown,
    UnsupportedMessage,
)
from tests.providers.server import drop, reply
from tests.providers.test_emailit import inline_image
from tests.support.mail import message


def keyed(*keys):
    return [message(key=key) for key in keys]


def batch_keys(provider):
    return [
        [item["idempotency_key"] for item in request.json["messages"]]
        for request in provider.requests
    ]


def results(*codes):
    """In reverse, as only the index ties a result to its message."""
    items = [
        {"index": index, **({"error": {"code": code}} if code else {"message_id": "msg"})}
        for index, code in enumerate(codes)
    ]
    return reply(200, {"results": items[::-1]})


def test_the_pass_through_template(provider, make_frontmail):
    mail = message(
        to=["ann@example.com", "bob@example.com"],
        cc=["eve@example.com"],
        alternatives=[("<p>Hi</p>", "text/html")],
        attachments=[("a.pdf", b"%PDF", "application/pdf")],
    )
    make_frontmail(extra_params=["cc"]).send_messages([mail])
    assert provider.requests[0].path == "/v1/send"
    assert provider.requests[0].json == {
        "template_id": "tpl_any",
        "template_params": {
            "to": "ann@example.com, bob@example.com",
            "cc": "eve@example.com",
            "from": "shop@example.com",
            "subject": "Receipt",
            "text": "Thank you.",
            "html": "<p>Hi</p>",
        },
        "attachments": [
            {"filename": "a.pdf", "content_type": "application/pdf", "content_base64": "JVBERg=="}
        ],
    }


def test_the_messages_own_template(provider, make_frontmail):
    mail = message(template_id="tpl_7", merge_global_data={"n": 77}, esp_extra={"locale": "de"})
    make_frontmail().send_messages([mail])
    sent = provider.requests[0].json
    assert (sent["template_id"], sent["locale"]) == ("tpl_7", "de")
    assert sent["template_params"].items() >= {"n": 77, "to": "ann@example.com"}.items()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"template_id": None}, "templates only"),
        ({"bcc": ["eve@example.com"]}, "bcc"),
        ({"headers": {"Reply-To": "help@example.com"}}, "reply_to"),
        ({"headers": {"X-Order": "7"}}, "X-Order"),
        ({"attachments": [inline_image()]}, "inline"),
        ({"esp_extra": {"template_params": {}}}, "template_params"),
        ({"merge_global_data": {"to": "eve@example.com"}}, "differs"),
    ],
)
def test_what_it_cannot_carry_is_an_error(provider, make_frontmail, fields, cause):
    with pytest.raises(UnsupportedMessage, match=cause):
        make_frontmail(template_id=None).send_messages([message(**{"template_id": "t"} | fields)])
    assert not provider.requests


def test_wrong_extra_params(make_frontmail):
    with pytest.raises(ConfigurationError, match="extra_params"):
        make_frontmail(extra_params="cc")


def test_the_longest_key_still_fits(provider, make_frontmail):
    for ending in "aab":
        make_frontmail().send_messages(keyed("k" * 255 + ending))
    first, again, other = provider.keys
    assert first == again != other
    assert len(first) <= 255


def test_batches_of_a_hundred_with_a_key_for_each(provider, make_frontmail):
    assert make_frontmail().send_messages([message() for _ in range(130)]) == 130
    first, second = batch_keys(provider)
    assert (len(first), len(second), len({*first, *second})) == (100, 30, 130)


def test_a_large_message_goes_alone(provider, make_frontmail):
    large = message(attachments=[("a.pdf", bytes(2**20), "application/pdf")])
    assert make_frontmail().send_messages([message(), message(), large]) == 3
    assert [request.path for request in provider.requests] == ["/v1/send-batch", "/v1/send"]


def test_a_lost_reply_repeats_the_batch_as_it_was(provider, make_frontmail, waits):
    provider.answer(drop, reply(429, Retry_After="7"))
    assert make_frontmail().send_messages([message(), message()]) == 2
    assert [request.body for request in provider.requests] == [provider.requests[0].body] * 3
    assert waits[1:] == [7]


def test_only_items_that_may_yet_succeed_are_repeated(provider, make_frontmail):
    provider.answer(results(None, "template_not_found", "rate_limited", "internal_error"))
    with pytest.raises(DeliveryFailed) as caught:
        make_frontmail().send_messages(keyed("a", "b", "c", "d"))
    assert (caught.value.status_code, caught.value.code) == (404, "template_not_found")
    assert batch_keys(provider) == [["a", "b", "c", "d"], ["c", "d"]]


def test_the_count_leaves_out_failed_items(provider, make_frontmail):
    provider.answer(results(None, "invalid_recipient", None))
    assert make_frontmail(fail_silently=True).send_messages(keyed("a", "b", "c")) == 2


@pytest.mark.parametrize(
    "answer",
    [results(None), results(None, "brand_new"), reply(200, {"results": [7, {}]}), reply(200)],
)
def test_an_item_with_no_clear_result_is_in_doubt(provider, make_frontmail, answer):
    provider.answer(answer)
    with pytest.raises(DeliveryUnknown):
        make_frontmail(retry=False).send_messages(keyed("a", "b"))
