"""An Avro event's trace context, which is one text where a JSON event has an object.

Nakadi gives that text no form. We write the object's JSON, and read what others write too.
"""

import re
from collections.abc import Mapping

import msgspec

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_UNKNOWN_FORM = "span_ctx"


def context_of(text: str) -> dict[str, str]:
    """The context as a JSON event has it. A text of unknown form is kept whole, under one name."""
    try:
        return msgspec.json.decode(text, type=dict[str, str])
    except (msgspec.MsgspecError, UnicodeError):
        return {"traceparent" if _TRACEPARENT.fullmatch(text) else _UNKNOWN_FORM: text}


def text_of(context: Mapping[str, object]) -> object:
    """The context as an Avro event has it."""
    if context.keys() == {_UNKNOWN_FORM}:
        return context[_UNKNOWN_FORM]
    return msgspec.json.encode(context).decode()
