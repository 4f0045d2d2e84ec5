"""Derives the sidebar from the front page, so that the list of pages exists once.

Each heading of the front page becomes a group, and the links in the lists below that heading become
the group's entries. Sphinx itself then warns of a page under `docs/` that no list names.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from sphinx.application import Sphinx

_REDIRECT = '<!doctype html>\n<meta http-equiv="refresh" content="0; url={}.html">\n'


def listed_links(markdown: str) -> Iterator[tuple[str, str, str]]:
    """The heading, the text and the target of each link that stands in a list."""
    heading = ""
    for block in SyntaxTreeNode(MarkdownIt().parse(markdown)).children:
        if block.type == "heading":
            heading = _text_of(block)
        elif block.type in ("bullet_list", "ordered_list"):
            for link in (node for node in block.walk() if node.type == "link"):
                yield heading, _text_of(link), str(link.attrs["href"])


def _text_of(node: SyntaxTreeNode) -> str:
    return "".join(part.content or " " for part in node.walk() if part.token and not part.children)


def add_toctrees(app: Sphinx, docname: str, source: list[str]) -> None:
    if docname != app.config.root_doc:
        return
    groups = defaultdict(list)
    for heading, text, target in listed_links(source[0]):
        if target.endswith(".md") and "://" not in target:
            groups[heading].append(f"{text} <{target}>\n")
    for heading, entries in groups.items():
        source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {heading}\n\n{''.join(entries)}```\n"


def excuse_other_pages(app: Sphinx, doctree: object) -> None:
    """A page outside the manual, such as an example's README, needs no place in the sidebar."""
    if not app.env.docname.startswith(posixpath.dirname(app.config.root_doc) + "/"):
        app.env.metadata[app.env.docname]["orphan"] = True


def write_entrance(app: Sphinx, error: Exception | None) -> None:
    """The site mirrors the repository, so its root must lead to the front page."""
    if error is None:
        (app.outdir / "index.html").write_text(_REDIRECT.format(app.config.root_doc))


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_toctrees)
    app.connect("doctree-read", excuse_other_pages)
    app.connect("build-finished", write_entrance)
