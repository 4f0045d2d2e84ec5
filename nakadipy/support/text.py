"""Text from outside: reading it as people save it, and showing it safely."""

import difflib
import json
import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote, quote_plus

_MOST_LISTED = 8
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_ESCAPE = re.compile(
    rb"\\(?:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE
)


def decode_saved_text(content: bytes) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, with U+FFFD for each byte that is invalid."""
    return content.decode(json.detect_encoding(content), errors="replace")


def without_half_pairs(json_text: bytes) -> bytes:
    """Replace each escaped surrogate that lacks its other half by U+FFFD, keeping the length.

    A producer that cuts a string in the middle of an emoji writes such a half. Nakadi accepts it,
    but msgspec does not.
    """
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], json_text)


def printable(text: str, limit: int | None = None) -> str:
    """Spell out control characters, so that the text cannot drive a terminal or forge a line."""
    if limit is not None and len(text) > limit:
        text = text[:limit] + "..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_credentials(text: str) -> str:
    """Hide the user and password of every URL in the text."""
    return _URL_CREDENTIALS.sub("***@", text)


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Hide each secret, in every form in which a server may echo it and a library then quote it."""
    forms = {form for secret in secrets for form in _forms_of(secret) if form}
    # Longest first: hiding a secret that is part of another would leave the rest of that one.
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, "***")
    return text


def _forms_of(secret: str) -> set[str]:
    data = secret.encode(errors="replace")  # the error of a strict encoding would quote a part
    echoed = {secret, json.dumps(secret)[1:-1], quote(data, safe=""), quote_plus(data)}
    as_bytes = [form.encode(errors="replace") for form in echoed]
    echoed.add(data.decode("latin-1"))  # as in a status line
    # A `repr` escapes apostrophes only if the text around them has a double quote.
    quoted = {repr(b'"' + form)[3:-1] for form in as_bytes}
    quoted |= {repr('"' + form)[2:-1] for form in echoed}
    return echoed | quoted | {form.replace("\\'", "'") for form in quoted}


def first_few(items: Sequence[str]) -> str:
    """The items as a list for a message. Of many, it names the first and counts the rest."""
    listed, rest = ", ".join(items[:_MOST_LISTED]), len(items) - _MOST_LISTED
    return f"{listed}, {rest} more" if rest > 0 else listed


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that a misspelt one most resembles, or None if none comes close."""
    matches = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return matches[0] if matches else None
