from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_idemmail import templating
from django_idemmail.message import address_lists
from django_idemmail.message.addresses import mailbox


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ a }}{{n}} {{yes}} {{nothing}}.", "<&>1.5 true ."),
        ("{{order.lines.0.sku}}", "X1"),
        ('{{gone|"you"}} {{nothing | \'too\'}} {{a|"no"}}', "you too <&>"),
        ("{{again}}", "{{a}}"),
        ("{% debug %} a { b: {c} }", "{% debug %} a { b: {c} }"),
    ],
)
def test_filling(source, expected):
    variables = {"a": "<&>", "n": 1.5, "yes": True, "nothing": None, "again": "{{a}}"}
    variables["order"] = {"lines": [{"sku": "X1"}]}
    assert templating.fill({"text": source}, variables).text == expected


def test_only_html_is_escaped():
    filled = templating.fill(dict.fromkeys(["html", "subject"], "{{a}}"), {"a": "<\"'&"})
    assert (filled.html, filled.subject) == ("&lt;&quot;&#x27;&amp;", "<\"'&")


@pytest.mark.parametrize(
    "source", ["{{a.__class__}}", "{{a.upper}}", "{{list}}", "{{list.1}}", "{{{a}}}", "{{a|safe}}"]
)
def test_there_is_no_way_to_logic_or_attributes(source):
    with pytest.raises(templating.TemplateError) as caught:
        templating.fill({"html": source}, {"a": "text", "list": [1]})
    assert caught.value.part == "html"


def test_a_name_stays_a_name():
    variables = {"name": 'Eve <eve@example.com>, "x', "email": "ann@example.com"}
    (address,) = templating.fill({"to": "{{name}} <{{email}}>"}, variables).to
    (entry,) = address_lists.split(address)
    assert (entry.display_name, entry.addr_spec) == (variables["name"], "ann@example.com")


PIECES = st.lists(st.sampled_from([*'<>",;:()\\ \n@é', "eve@example.com", "=?utf-8?q?", "?=", "a"]))


@settings(max_examples=300)
@given(
    PIECES.map("".join), st.sampled_from(["{{v}} <ann@example.com>", '"{{v}}" <ann@example.com>'])
)
def test_no_name_changes_the_recipients(value, source):
    with suppress(templating.TemplateError):
        filled = templating.fill({"to": source}, {"v": value})
        assert list(map(mailbox, filled.to)) == ["ann@example.com"]
        assert len(address_lists.split(filled.to[0])) == 1
