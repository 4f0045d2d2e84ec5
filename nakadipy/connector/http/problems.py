"""From an error response, whatever its shape, to the right kind of `ClientError`."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from nakadipy.errors import (
    ClientError,
    ConflictError,
    ForbiddenError,
    InvalidResponseError,
    NoSubscriptionError,
    OffsetUnavailableError,
    RequestError,
    ServerError,
    UnauthorizedError,
)
from nakadipy.model import Token
from nakadipy.support.text import printable

_MAX_DETAIL_CHARS = 500
_KINDS: Mapping[int, type[ClientError]] = {
    400: RequestError,
    401: UnauthorizedError,
    403: ForbiddenError,
    404: NoSubscriptionError,
    408: ServerError,
    409: ConflictError,
    412: OffsetUnavailableError,
    413: RequestError,
    422: RequestError,
    425: ServerError,
    429: ServerError,
}


def error_kind(status: int) -> type[ClientError]:
    return _KINDS.get(status, ServerError if status >= 500 else InvalidResponseError)


def problem_detail(body: bytes, token: Token | None) -> str:
    """The server's explanation, or else the start of the body."""
    text = body.decode(errors="replace")
    try:
        problem = json.loads(text)
    except (ValueError, RecursionError):
        problem = None
    if isinstance(problem, dict):
        oauth = ": ".join(
            str(problem[key]) for key in ("error", "error_description") if problem.get(key)
        )
        text = str(problem.get("detail") or oauth or problem.get("title") or text)
    return safe_text(text, token)


def safe_text(text: str, token: Token | None) -> str:
    if token is not None:
        # Token services like to quote the token that they refuse.
        text = text.replace(token.reveal(), "***")
    return printable(" ".join(text.split()), _MAX_DETAIL_CHARS)


def retry_after(header: str | None) -> float | None:
    """Seconds to wait, from a `Retry-After` that gives either seconds or a date."""
    if header is None:
        return None
    try:
        if header.strip().isdecimal():
            return float(header)
        moment = parsedate_to_datetime(header)
    except (ValueError, OverflowError):
        return None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    return max(0.0, (moment - datetime.now(UTC)).total_seconds())
