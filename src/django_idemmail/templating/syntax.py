"""Reads the tags of a template."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from django_idemmail.templating.errors import TemplateError, TooLong

MOST_TAGS = 250_000
BRACES = re.compile(r"\{\{(\{?[^{}]{0,300})\}\}")

_NAME = r"[\w-]+(?:\.[\w-]+)*"
_VARIABLE = re.compile(rf"""({_NAME})\s*(?:\|\s*(["'])(.*)\2)?""")
_IF = re.compile(rf"#if\s+({_NAME})")
_UNSUPPORTED = re.compile(
    r"""
      \{%[^{}\n]{0,100}\}?                      # Django, Jinja, Liquid
    | \{\#[^{}\n]{0,100}\#\}
    | \{\{[^{}\n]{0,40}\}?                      # Not closed
    | \{\s{0,5}[#/]?\w[\w.|"'\ -]{0,40}\}\}     # Not opened
    | \$?\{[^\W\d][\w.]{0,40}\}                 # Python, JavaScript
    | \*\|[\w:]{1,40}\|\*                       # Mailchimp
    | <%[^<>\n]{0,100}%>                        # ERB, EJS
    """,
    re.VERBOSE,
)


class Tag(NamedTuple):
    kind: Literal["variable", "if", "else", "end"]
    name: str = ""
    default: str | None = None


@lru_cache(maxsize=1024)
def read_tag(inside: str) -> Tag:
    """`inside` is what stands between the braces."""
    text = inside.strip()
    if text == "else":
        return Tag("else")
    if text == "/if":
        return Tag("end")
    if condition := _IF.fullmatch(text):
        return Tag("if", condition[1])
    if variable := _VARIABLE.fullmatch(text):
        return Tag("variable", variable[1], variable[3])
    raise TemplateError(
        "{{" + inside + "}} is not a variable or a condition. Write {{name}}, {{order.total}}, "
        '{{name|"default"}} or {{#if name}}...{{else}}...{{/if}}.'
    )


def _tags(source: str) -> Iterator[tuple[re.Match[str], Tag]]:
    """Each tag, checked for its place. An `else` or `end` is given the name of its `if`."""
    if source.count("{{") > MOST_TAGS:
        raise TooLong(f"A text may have {MOST_TAGS} tags.")
    blocks: list[Tag] = []
    for braces in BRACES.finditer(source):
        tag = read_tag(braces[1])
        if tag.kind in ("else", "end"):
            if not blocks or blocks[-1].kind == tag.kind:
                raise TemplateError(braces[0] + " has no {{#if name}} of its own before it.")
            tag = Tag(tag.kind, blocks.pop().name)
        if tag.kind in ("if", "else"):
            blocks.append(tag)
        yield braces, tag
    if blocks:
        raise TemplateError("{{#if " + blocks[-1].name + "}} has no {{/if}}.")


def choose_branches(source: str, holds: Callable[[str], bool]) -> str:
    """The source without its conditions, and without the branches that they rule out."""
    kept, start = [], 0
    shown = [True]  # For the whole text, and then for each block that is open.
    for braces, tag in _tags(source):
        if tag.kind == "variable":
            continue
        if shown[-1]:
            kept.append(source[start : braces.start()])
        start = braces.end()
        if tag.kind != "if":
            shown.pop()
        if tag.kind != "end":
            shown.append(shown[-1] and holds(tag.name) == (tag.kind == "if"))
    return "".join([*kept, source[start:]])


def variables_in(*sources: str) -> dict[str, bool]:
    """The variables that are used, each with whether leaving it out can be an error.

    Raises `TemplateError`.
    """
    found: dict[str, bool] = {}
    for source in sources:
        blocks: list[Tag] = []
        tested: Counter[Tag] = Counter()
        for _, tag in _tags(source):
            if tag.kind in ("else", "end"):
                tested[blocks.pop()] -= 1
            if tag.kind in ("if", "else"):
                blocks.append(tag)
                tested[tag] += 1
            required = tag == Tag("variable", tag.name) and not tested[Tag("if", tag.name)]
            found[tag.name] = found.get(tag.name, False) or required
    return found


def unsupported_syntax(*sources: str) -> list[str]:
    """What looks like a tag but would be sent as it stands, such as `{% if x %}` or `{{name}`."""
    texts = (BRACES.sub("…", source) for source in sources)
    return list(dict.fromkeys(found for text in texts for found in _UNSUPPORTED.findall(text)))
