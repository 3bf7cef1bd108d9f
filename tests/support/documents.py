import re

from tests.support.processes import ROOT


def code_blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def run_examples(page):
    """Execute a page's Python, and return the names that it defines."""
    names = {"__name__": "example"}
    for block in code_blocks(page):
        exec(block, names)
    return names
