"""Every error that nakadipy raises, under one root."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from nakadipy.support.text import printable

if TYPE_CHECKING:
    from nakadipy.model import Cursor, Rejection


class NakadiError(Exception):
    """The root. Where a request is to blame, it keeps what is needed to trace that request."""

    remedy = ""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        detail: str | None = None,
        flow_id: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.detail = detail
        self.flow_id = flow_id
        self.retry_after = retry_after

    def __str__(self) -> str:
        text = self.message
        if self.status is not None:
            text += f": HTTP {self.status}"
        if self.detail:
            text += f": {self.detail}"
        if self.flow_id:
            text += f" (flow id {self.flow_id})"
        if self.remedy:
            text = f"{text.rstrip('.')}. {self.remedy}"
        return printable(text)


class SettingsError(NakadiError):
    """The configuration cannot work. `problems` has one entry for each thing to fix."""

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__("invalid configuration")
        self.problems = tuple(map(printable, problems))
        self.args = (self.problems,)

    def __str__(self) -> str:
        separator = "\n  " if len(self.problems) > 1 else " "
        return separator.join((f"{self.message}:", *self.problems))


class EventFileError(NakadiError):
    """A file of events cannot be read, or holds a bad record."""


class DeadLetterError(NakadiError):
    """A dead letter can never be written, or what was read is not one."""


class EventRefusedError(NakadiError):
    """A bridge cannot take an event to the other side."""

    remedy = "Nothing was committed past it. NAKADION_ON_ERROR=dead_letter would set it aside."


class PublishError(NakadiError):
    """Not every event was stored. Of the first `taken` events, each is in one of three groups.

    `published` counts those that are stored. `unconfirmed` ones may or may not be: they are kept
    with their eids, ready to be published again. Later events were not looked at.
    """

    def __init__(
        self,
        message: str,
        published: int = 0,
        rejected: "Sequence[Rejection]" = (),
        unconfirmed: Sequence[bytes] = (),
        taken: int = 0,
    ) -> None:
        super().__init__(message)
        self.published = published
        self.rejected = tuple(rejected)
        self.unconfirmed = tuple(unconfirmed)
        self.taken = taken


class TokenError(NakadiError):
    """No usable token could be had."""


class TokenUnavailableError(TokenError):
    """The token file cannot be read, or the provider raised."""


class InvalidTokenError(TokenError):
    """What was given as a token cannot be sent as one."""


class ClientError(NakadiError):
    """Talking to Nakadi went wrong."""


class ConnectionFailedError(ClientError):
    """The connection could not be made, broke or timed out. Worth retrying."""


class StreamSilentError(ConnectionFailedError):
    """An open stream sent nothing for too long, not even a keep-alive."""


class CertificateError(ClientError):
    """The server's certificate is not trusted, or a certificate file is unusable."""

    remedy = "For a private CA, point REQUESTS_CA_BUNDLE at its certificate."


class ServerError(ClientError):
    """5xx, 408, 425 or 429. Worth retrying, after `retry_after` seconds if that is set."""


class RequestError(ClientError):
    """400 or 422: Nakadi will never accept this request."""

    remedy = "Correct the NAKADION_ setting that Nakadi objects to."


class UnauthorizedError(ClientError):
    """401: the token is missing, invalid or expired."""

    remedy = (
        "Check NAKADION_ACCESS_TOKEN_PATH, NAKADION_ACCESS_TOKEN_FIXED, NAKADION_OAUTH_* "
        "or your token provider."
    )


class ForbiddenError(ClientError):
    """403: the token is valid, but its owner may not do this."""

    remedy = "Have this application allowed to read the subscription and its event types."


class NoSubscriptionError(ClientError):
    """404: the subscription does not exist."""

    remedy = "It has been deleted, or else the subscription id or the host is wrong."


class NoEventTypeError(ClientError):
    """404: the event type does not exist."""

    remedy = "Create it, or correct its name."


class ConflictError(ClientError):
    """409: no slot is free, a reset is under way, or an event type exists or is in use."""


class OffsetUnavailableError(ClientError):
    """412: the subscription's stored cursor points at events that Nakadi does not have."""

    remedy = "Decide where reading should resume, and reset the subscription's cursors to there."


class CursorUnprocessableError(ClientError):
    """422 on a commit: the stream is over, or no longer owns a partition. Nothing was stored."""


class InvalidResponseError(ClientError):
    """The answer is not one that Nakadi gives."""

    remedy = "Check that NAKADION_NAKADI_HOST is Nakadi's base URL."


class RetryLimitError(ClientError):
    """`CONNECT_MAX_ATTEMPTS` tries in a row gave no healthy stream."""


class StreamGoneError(ClientError):
    """A commit was not confirmed, and its stream is over. The batch may come again, or not."""


class LineTooLongError(ClientError):
    """A line of the stream passed the size limit."""

    remedy = "If batches can really be that large, raise NAKADION_MAX_LINE_BYTES."


class UnparsableBatchError(ClientError):
    """A whole line of the stream is not a batch. `raw` is the line; `cursor` may be unknown."""

    remedy = "Nothing was committed past it. NAKADION_ON_ERROR=dead_letter would set it aside."

    def __init__(self, message: str, cursor: "Cursor | None" = None, raw: bytes = b"") -> None:
        super().__init__(message)
        self.cursor = cursor
        self.raw = raw


class HandlerError(NakadiError):
    """The handler could not deal with a batch. If it raised, that exception is `__cause__`."""

    def __init__(self, message: str, cursor: "Cursor | None" = None) -> None:
        super().__init__(message)
        self.cursor = cursor


class AbortedError(HandlerError):
    """The handler returned `ABORT`."""


class EventDecodeError(HandlerError):
    """Event `index` of a batch does not fit the handler's type. `raw` is the event's bytes."""

    remedy = (
        "Nothing was committed past it. Change the type so that it admits this event, "
        "or set NAKADION_ON_ERROR=dead_letter."
    )

    def __init__(
        self, message: str, cursor: "Cursor | None" = None, index: int = 0, raw: bytes = b""
    ) -> None:
        super().__init__(message, cursor)
        self.index = index
        self.raw = raw
