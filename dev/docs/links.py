"""Makes the site show what GitHub shows: its heading anchors, and a page for a file or folder.

The site holds its own copy of each source file that a page links to, so it needs no network and
always shows the code that it was built from.
"""

import posixpath
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from docutils import nodes
from pygments.lexers import TextLexer, find_lexer_class_for_filename
from sphinx import addnodes
from sphinx.application import Sphinx

_SHOWN_CHARACTERS = 100_000
_linked: set[Path] = set()


def use_github_anchors(app: Sphinx, doctree: nodes.document) -> None:
    """MyST checks links against GitHub's anchors, but gives the sections those of docutils."""
    slugs = app.env.metadata[app.env.docname].get("myst_slugs", {})
    for section in doctree.findall(nodes.section):
        if slug := section.get("slug"):
            section["ids"] = list(dict.fromkeys([slug, *section["ids"]]))
            line, _, title = slugs[slug]
            slugs[slug] = (line, slug, title)


def link_to_sources(app: Sphinx, doctree: nodes.document) -> None:
    """Point links to files and folders at their pages. MyST warns of those that do not exist."""
    docname = app.env.docname
    for link in list(doctree.findall(_is_unresolved_link)):
        path = (app.srcdir / docname).parent / unquote(link["reftarget"])
        if path.exists() and (path := path.resolve()).is_relative_to(app.srcdir):
            _linked.add(path)
            uri = app.builder.get_relative_uri(docname, _page_of(app, path))
            link.replace_self(nodes.reference("", "", *link.children, refuri=uri, internal=True))


def _is_unresolved_link(node: nodes.Node) -> bool:
    if isinstance(node, addnodes.pending_xref):
        return node["reftype"] == "myst" and node["refdomain"] != "doc"
    return isinstance(node, addnodes.download_reference)


def _page_of(app: Sphinx, path: Path) -> str:
    name = path.relative_to(app.srcdir).as_posix()
    if path.suffix == ".md" and name.removesuffix(".md") in app.env.found_docs:
        return name.removesuffix(".md")
    # Some web servers hide files whose names start with a dot.
    return posixpath.join("source", name.lstrip("."))


def source_pages(app: Sphinx) -> Iterator[tuple[str, dict[str, Any], str]]:
    """A page for each linked file and folder, and for everything in such a folder."""
    for path in sorted({below for linked in _linked for below in _tree(linked)}):
        if (page := _page_of(app, path)) not in app.env.found_docs:
            title, place = escape(path.name), escape(path.relative_to(app.srcdir).as_posix())
            content = _listing(app, path) if path.is_dir() else _highlighted(app, path)
            body = (
                f"<h1>{title}</h1><p>This is <code>{place}</code> in the repository.</p>{content}"
            )
            yield page, {"title": title, "body": body}, "page.html"


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.name != "__pycache__")


def _tree(path: Path) -> Iterator[Path]:
    yield path
    for entry in _entries(path):
        yield from _tree(entry)


def _listing(app: Sphinx, folder: Path) -> str:
    items = []
    for entry in _entries(folder):
        uri = app.builder.get_relative_uri(_page_of(app, folder), _page_of(app, entry))
        items.append(f'<li><a href="{uri}">{escape(entry.name)}</a></li>')
    return f"<ul>{''.join(items)}</ul>"


def _highlighted(app: Sphinx, file: Path) -> str:
    text = file.read_text(encoding="utf-8", errors="replace")
    if "\0" in text or len(text) > _SHOWN_CHARACTERS:
        return "<p>This file is binary or too large to show. You find it in the repository.</p>"
    lexer = find_lexer_class_for_filename(file.name) or TextLexer
    return app.builder.highlighter.highlight_block(text, lexer.aliases[0], force=True)


def setup(app: Sphinx) -> None:
    # Both must run before Sphinx collects the page's table of contents and its downloads.
    app.connect("doctree-read", use_github_anchors, priority=100)
    app.connect("doctree-read", link_to_sources, priority=100)
    app.connect("html-collect-pages", source_pages)
