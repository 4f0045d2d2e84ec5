"""From an error response, whatever its shape, to the right kind of `ClientError`.

Most 4xx statuses are verdicts, on which a consumer ends or a publisher rejects an event. But a
gateway in front of Nakadi answers with the same statuses while it has no route or is being set up.
So a verdict counts only in Nakadi's own form, which is a problem as in RFC 7807.
"""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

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
_VERDICTS: Mapping[int, type[ClientError]] = {
    400: RequestError,
    403: ForbiddenError,
    404: NoSubscriptionError,
    409: ConflictError,
    412: OffsetUnavailableError,
    413: RequestError,
    422: RequestError,
}
# These call for the same, whoever sends them: a gateway may check tokens and limit rates too.
_FROM_ANYONE: Mapping[int, type[ClientError]] = {
    401: UnauthorizedError,
    408: ServerError,
    425: ServerError,
    429: ServerError,
}


def error_kind(
    status: int, body: bytes, media_type: str, kinds: Mapping[int, type[ClientError]]
) -> type[ClientError]:
    """The error that a response stands for. `kinds` says what Nakadi's verdicts mean here."""
    if status >= 500:
        return ServerError
    if status in _FROM_ANYONE:
        return _FROM_ANYONE[status]
    if not is_nakadis_problem(status, body, media_type):
        return InvalidResponseError
    return kinds.get(status) or _VERDICTS.get(status, InvalidResponseError)


def is_nakadis_problem(status: int, body: bytes, media_type: str) -> bool:
    """Whether the body has a title and repeats the status, as each of Nakadi's problems does.

    Nakadi does not label all of them as problems, so the media type decides only for a body that
    is cut off.
    """
    if (problem := _json_object(body)) is None:
        return media_type.lower().startswith("application/problem+json")
    return problem.get("status") == status and "title" in problem


def problem_detail(body: bytes, token: Token | None) -> str:
    """The server's explanation, or else the start of the body."""
    text = body.decode(errors="replace")
    if (problem := _json_object(body)) is not None:
        oauth = ": ".join(
            str(problem[key]) for key in ("error", "error_description") if problem.get(key)
        )
        text = str(problem.get("detail") or oauth or problem.get("title") or text)
    return safe_text(text, token)


def _json_object(body: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(body.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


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
