"""The manual's pages and their code.

A block of Python is a *file* if its first line is a comment such as `# app.py`. Some test must then
ask for it by `file_of`. Any other block is a *program*, which is run as it is. If its next
paragraph is followed by a `text` block, it must print that, and otherwise nothing.
"""

import re

from tests.helpers.command import ROOT

PAGES = {"README": ROOT / "README.md"} | {
    page.relative_to(ROOT / "docs").with_suffix("").as_posix(): page
    for page in sorted((ROOT / "docs").rglob("*.md"))
}
_FILE_NAME = re.compile(r"# ([\w/]+\.py)\n")
_WITH_OUTPUT = re.compile(
    r"```python\n((?s:.*?))```\n(?:\n(?:[^`\n].*\n)+\n```text\n((?s:.*?))```)?"
)


def blocks(language):
    """By page and number, such as `streams-1` or `how-to/cron-0`."""
    fenced = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return {
        f"{name}-{number}": block
        for name, page in PAGES.items()
        for number, block in enumerate(fenced.findall(page.read_text()))
    }


def programs():
    """The source and the output of each program, by page and number."""
    return {
        f"{name}-{number}": (source, output)
        for name, page in PAGES.items()
        for number, (source, output) in enumerate(_WITH_OUTPUT.findall(page.read_text()))
        if not _FILE_NAME.match(source)
    }


def files():
    """The page, the name and the source of each file."""
    return [
        (place.rpartition("-")[0], named[1], source)
        for place, source in blocks("python").items()
        if (named := _FILE_NAME.match(source))
    ]


def file_of(page, name):
    [source] = [source for *place, source in files() if place == [page, name]]
    return source
