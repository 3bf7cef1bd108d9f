from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_idemmail import templating
from django_idemmail.message import address_lists
from django_idemmail.message.addresses import mailbox
from tests.api.support import created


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


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{#if a}}yes {{a}}{{else}}no {{gone}}{{/if}}.", "yes A."),
        ("{{#if gone}}{{gone}}{{/if}}.", "."),
        ("{{ #if  order.paid }}paid{{ else }}due{{ /if }}", "due"),
        ("{{#if a}}1{{#if gone}}2{{else}}3{{/if}}4{{else}}5{{/if}}", "134"),
        ("{{#if gone}}1{{#if a}}2{{else}}3{{/if}}{{else}}4{{#if a}}5{{/if}}{{/if}}", "45"),
        ("{{#if a}}{{tag}}{{/if}}", "{{/if}}"),
        pytest.param("{{#if a}}" * 5000 + "deep" + "{{/if}}" * 5000, "deep", id="deep"),
    ],
)
def test_conditions(source, expected):
    variables = {"a": "A", "order": {"paid": False}, "tag": "{{/if}}"}
    assert templating.fill({"text": source}, variables).text == expected


def test_what_counts_as_true():
    def holds(value):
        return templating.fill({"text": "{{#if v}}x{{/if}}"}, {"v": value}).text == "x"

    assert all(map(holds, [True, 1, "0", "false", [0], {"a": None}]))
    assert not any(map(holds, [False, 0, "", None, [], {}]))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{#if a}}", "has no {{/if}}"),
        ("{{/if}}", "has no {{#if"),
        ("{{else}}", "has no {{#if"),
        ("{{#if a}}{{else}}{{else}}{{/if}}", "has no {{#if"),
        ("{{#if a == 1}}{{/if}}", "not a variable or a condition"),
        ("{{#if gone}}{{#each a}}{{/if}}", "not a variable or a condition"),
    ],
)
def test_a_broken_condition_is_named_whichever_branch_is_taken(source, cause):
    with pytest.raises(templating.TemplateError, match=cause):
        templating.fill({"text": source}, {"a": 1})
    with pytest.raises(templating.TemplateError, match=cause):
        templating.check("text", source)


def test_a_condition_can_choose_recipients():
    source = "{{email}}{{#if boss}}, {{boss}}{{/if}}"
    templating.check("to", source)
    ann = {"email": "ann@example.com"}
    assert templating.fill({"to": source}, ann).to == ["ann@example.com"]
    assert len(templating.fill({"to": source}, ann | {"boss": "bob@example.com"}).to) == 2
    with pytest.raises(templating.InvalidAddress):
        templating.check("to", "{{#if a}}ann@example.com{{else}}nobody{{/if}}")


def test_a_variable_is_optional_inside_its_own_condition():
    source = "{{#if a}}{{a}}{{b}}{{/if}} {{#if c}}{{else}}{{c}}{{/if}} {{#if d}}{{/if}}"
    assert templating.variables_in(source) == {"a": False, "b": True, "c": True, "d": False}


@pytest.mark.parametrize(
    "stray",
    ["{% if x %}", "{{name}", "{name}}", "{name}", "${name}", "{# note #}", "*|NAME|*", "<%= a %>"],
)
def test_the_tags_of_other_languages_are_pointed_out(stray):
    assert templating.unsupported_syntax(f"Hi {stray}, {{{{fine}}}}", stray) == [stray]


def test_styles_and_our_own_tags_are_not_pointed_out():
    css = "<style>@media print{#a{width:100%}p{margin:0}}a{color:{{colour}}}</style>"
    assert templating.unsupported_syntax(css, '{{#if a}}{{a|"b"}}{{/if}} {"a":{"b":1}}') == []


def test_the_api_renders_conditions(api, smtp):
    text = "{{#if vip}}Dear {{name}}{{else}}Hello{{/if}}"
    created(api.post("/v2/templates", {"name": "Hi", "text": text}))
    created(api.send(template="hi", text=None))
    created(api.send(text=text, variables={"vip": True, "name": "Ann"}))
    assert [one.message.get_content().strip() for one in smtp.received] == ["Hello", "Dear Ann"]


def test_a_templates_reply_to_is_sent_unless_the_request_has_its_own(api, smtp):
    stored = api.post("/v2/templates/parcel", {"reply_to": ["Help <help@example.com>", "{{rep}}"]})
    assert stored.json()["reply_to"] == "Help <help@example.com>, {{rep}}"
    values = {"email": "ann@example.com", "parcel": 7, "rep": "cy@example.com"}
    api.send_parcel(template_params=values)
    api.send(template="parcel", variables=values)
    api.send(template="parcel", reply_to="di@example.com")
    assert [one.message["Reply-To"] for one in smtp.received] == [
        *["Help <help@example.com>, cy@example.com"] * 2,
        "di@example.com",
    ]
    assert api.post("/v2/templates/parcel", {"reply_to": "help"}).status_code == 400
