"""A request and a response, apart from any socket."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl

from nakadipy.local.problems import ProblemError

_TRUE = ("true", "on", "yes", "1")
_FALSE = ("false", "off", "no", "0")


@dataclass(frozen=True)
class Request:
    """An HTTP request whose body has been read and decompressed."""

    method: str
    target: str
    body: bytes
    flow_id: str
    headers: Message = field(repr=False)

    @property
    def query(self) -> dict[str, str]:
        return dict(self.query_pairs)

    @property
    def query_pairs(self) -> list[tuple[str, str]]:
        return parse_qsl(self.target.partition("?")[2])

    def flag(self, name: str) -> bool:
        value = self.query.get(name, "false").lower()
        if value not in (*_TRUE, *_FALSE):
            raise ProblemError(400, f"{name} must be true or false")
        return value in _TRUE

    def json(self) -> dict[str, Any]:
        fields = self._parsed()
        if not isinstance(fields, dict):
            raise ProblemError(400, "The body must be a JSON object")
        return fields

    def json_list(self) -> list[Any]:
        items = self._parsed()
        if not isinstance(items, list):
            raise ProblemError(400, "The body must be a JSON array")
        return items

    def _parsed(self) -> object:
        media_type = self.headers.get("Content-Type", "application/octet-stream")
        if self.body and not re.match(r"application/([^;]*\+)?json\b", media_type.lower()):
            raise ProblemError(415, f"Content type '{media_type}' not supported")
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError) as error:
            raise ProblemError(400, f"The body is not JSON: {error}") from None


@dataclass(frozen=True)
class Response:
    """An HTTP response that is sent in one piece, unlike a stream."""

    status: int
    body: object = None
    """Sent as JSON, unless it is bytes."""
    headers: Mapping[str, str] = field(default_factory=dict)
