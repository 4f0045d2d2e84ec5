"""The paths of the fields by which Nakadi partitions an event type."""

import re
from itertools import takewhile

from nakadipy.resources import EventTypeDefinition

_PATH_PIECE = re.compile(r"\\.?|.", re.DOTALL)


def key_paths(definition: EventTypeDefinition) -> tuple[tuple[str, ...], ...]:
    """Each key field as the names that lead to it from the event's root, as Nakadi reads them."""
    root = "data." if definition.category == "data" else ""
    fields = definition.partition_key_fields or ()
    return tuple(tuple(takewhile(bool, names_in(root + path))) for path in fields)


def names_in(path: str) -> list[str]:
    """The names in a path of Nakadi's, in which single quotes or a backslash protect a dot."""
    names, is_quoted = [""], False
    for piece in _PATH_PIECE.findall(path):
        if piece == "'":
            is_quoted = not is_quoted
        elif piece == "." and not is_quoted:
            names.append("")
        else:
            names[-1] += piece.removeprefix("\\")
    return names
