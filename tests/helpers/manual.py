import re

from tests.helpers.command import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    """By page and number, such as `streams-1`."""
    fenced = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return {
        f"{page.stem}-{number}": block
        for page in PAGES
        for number, block in enumerate(fenced.findall(page.read_text()))
    }
