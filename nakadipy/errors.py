"""The errors of the client, the connector and the bridges, and the root of all others."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from nakadipy.support.text import printable, without_credentials

if TYPE_CHECKING:
    from nakadipy.model import Cursor, Rejection


class NakadiError(Exception):
    """The root of nakadipy's errors. Catch it to handle them all.

    If a request caused the error, the attributes hold what is needed to trace that request.

    Attributes:
        message: What failed, without the other attributes, which `str()` adds.
        status: The reply's HTTP status, or None.
        detail: The server's explanation, or None.
        flow_id: The request's flow id, with which Nakadi's operator can find it, or None.
        retry_after: The seconds for which the server asked the client to wait, or None.
        remedy: What the user can do about it. It may be empty.
    """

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
        # It may quote an error of the user's code, and goes into logs, health and dead letters.
        self.message = without_credentials(str(message))
        super().__init__(self.message)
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
    """The settings or arguments cannot work. Correct them; another try would fail too.

    Attributes:
        problems: One line for each thing to fix. No line shows a secret.
    """

    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__("invalid configuration")
        self.problems = tuple(printable(without_credentials(line)) for line in problems)
        self.args = (self.problems,)

    def __str__(self) -> str:
        separator = "\n  " if len(self.problems) > 1 else " "
        return separator.join((f"{self.message}:", *self.problems))


class EventFileError(NakadiError):
    """A file of events cannot be read, or holds a bad record. The message says what to mend."""


class DeadLetterError(NakadiError):
    """A dead letter can never be written, or what was read is not a dead letter.

    Raise it from a sink when another try cannot help. That ends the client, and the event stays
    uncommitted.
    """


class EventRefusedError(NakadiError):
    """A bridge cannot take an event to the other side, however often it tries.

    Remove the cause that the message names, or set `NAKADION_ON_ERROR` to `skip` or `dead_letter`.
    """

    remedy = "Nothing was committed past it. NAKADION_ON_ERROR=dead_letter would set it aside."


class PublishError(NakadiError):
    """A call of `Publisher.publish` did not store every event.

    Publish the `unconfirmed` events again, mend the `rejected` ones, and go on after the first
    `taken` events of the input. If another error ended the call, that is the `__cause__`.

    Attributes:
        published: How many events are stored.
        rejected: The events that can never be stored as they are, except those that were given to
            `on_rejected`.
        unconfirmed: The events that may or may not be stored, as JSON. They have kept their eids.
        taken: How many events were read from the input. Later ones were not looked at.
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
    """No usable token could be had. Check the token settings, or your token provider."""


class TokenUnavailableError(TokenError):
    """The token file cannot be read, the token server gave no token, or the provider raised.

    This may pass, so a client that has had a token retries for `NAKADION_AUTH_RETRY_SECS`.
    """


class InvalidTokenError(TokenError):
    """What was given as a token cannot be sent. Give one word of ASCII, without `Bearer`."""


class ClientError(NakadiError):
    """Talking to Nakadi went wrong. The subclass says whether another try can help."""


class ConnectionFailedError(ClientError):
    """The connection could not be made, broke or timed out. Another try may succeed."""


class StreamSilentError(ConnectionFailedError):
    """An open stream sent nothing for too long, not even a keep-alive. Open a new one."""


class CertificateError(ClientError):
    """One side does not trust the other's certificate, or a certificate file is unusable.

    Check the files, and for a private CA point `REQUESTS_CA_BUNDLE` at its certificate.
    """

    remedy = "For a private CA, point REQUESTS_CA_BUNDLE at its certificate."


class ServerError(ClientError):
    """The server is in trouble or overloaded (HTTP 5xx, 408, 425 or 429).

    Try again, after `retry_after` seconds if that is set.
    """


class RequestError(ClientError):
    """Nakadi will never accept this request (HTTP 400, 413 or 422). Correct what `detail` names."""

    remedy = "Correct the NAKADION_ setting that Nakadi objects to."


class UnauthorizedError(ClientError):
    """The token is missing, invalid or expired (HTTP 401). Check where tokens come from."""

    remedy = (
        "Check NAKADION_ACCESS_TOKEN_PATH, NAKADION_ACCESS_TOKEN_FIXED, NAKADION_OAUTH_* "
        "or your token provider."
    )


class ForbiddenError(ClientError):
    """The token is valid, but its owner may not do this (HTTP 403).

    Have the application added to the authorization of the subscription or event type.
    """

    remedy = "Have this application allowed to read the subscription and its event types."


class NoSubscriptionError(ClientError):
    """The subscription does not exist (HTTP 404). Check its id and the host, or create it."""

    remedy = "It has been deleted, or else the subscription id or the host is wrong."


class NoEventTypeError(ClientError):
    """The event type does not exist (HTTP 404). Correct its name, or create it."""

    remedy = "Create it, or correct its name."


class ConflictError(ClientError):
    """The request conflicts with what Nakadi holds or is doing (HTTP 409).

    When a stream is opened, no slot is free or a reset is under way, so try again later. For an
    event type, it exists already or still has subscriptions.
    """


class OffsetUnavailableError(ClientError):
    """The subscription's stored cursor points at events that Nakadi does not have (HTTP 412).

    Decide where reading should resume, and reset the cursors to there.
    """

    remedy = "Decide where reading should resume, and reset the subscription's cursors to there."


class CursorUnprocessableError(ClientError):
    """Nakadi refused a commit, and stored nothing of it (HTTP 422).

    The stream is over, or no longer owns a partition. Open a new stream, on which the uncommitted
    events come again.
    """


class InvalidResponseError(ClientError):
    """The answer is not one that Nakadi gives, such as a gateway's own 403 or 404.

    Check that the host is Nakadi's base URL. If Nakadi has answered before, try again.
    """

    remedy = (
        "Check that NAKADION_NAKADI_HOST is Nakadi's base URL, and that no gateway is answering "
        "in Nakadi's place."
    )


class RetryLimitError(ClientError):
    """The client gave up, since `NAKADION_CONNECT_MAX_ATTEMPTS` tries gave no healthy stream.

    Start a new client once Nakadi is well, or set that limit to 0 so that it never gives up.
    """


class StreamGoneError(ClientError):
    """A commit was not confirmed, and its stream is over.

    The commit may still have been stored, so be ready both for the batch to come again and for it
    not to. A handler can let this error pass, and the client opens a new stream.
    """


class LineTooLongError(ClientError):
    """A line of the stream passed the size limit.

    If batches can really be that large, raise `NAKADION_MAX_LINE_BYTES`.
    """

    remedy = "If batches can really be that large, raise NAKADION_MAX_LINE_BYTES."


class UnparsableBatchError(ClientError):
    """A whole line of the stream is not a batch.

    Nothing was committed past it. To go on, set `NAKADION_ON_ERROR` to `skip` or `dead_letter`.

    Attributes:
        cursor: The line's cursor, or None if that could not be read either.
        raw: The line's bytes.
    """

    remedy = "Nothing was committed past it. NAKADION_ON_ERROR=dead_letter would set it aside."

    def __init__(self, message: str, cursor: "Cursor | None" = None, raw: bytes = b"") -> None:
        super().__init__(message)
        self.cursor = cursor
        self.raw = raw


class HandlerError(NakadiError):
    """The handler could not deal with a batch. If it raised, that exception is the `__cause__`.

    The batch comes again at the next start. Fix the handler, or choose another `NAKADION_ON_ERROR`.

    Attributes:
        cursor: The batch's cursor, or None if the failure was not a batch's, as in `on_start`.
        kind: `retry` or `reject` for what counts as `Retry` or `Reject`, `decode` for an event that
            does not fit its class or has no key, and `error` for any other failure.
    """

    kind = "error"

    def __init__(self, message: str, cursor: "Cursor | None" = None) -> None:
        super().__init__(message)
        self.cursor = cursor


class AbortedError(HandlerError):
    """The handler returned `ABORT`. Its batch was not committed, and comes at the next start."""


class EventDecodeError(HandlerError):
    """An event does not fit the type that the handler declares.

    Change the type so that it admits the event, or set `NAKADION_ON_ERROR=dead_letter`.

    Attributes:
        cursor: The cursor of the event's batch.
        index: The event's position in that batch, from 0.
        raw: The event's bytes.
    """

    kind = "decode"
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


class Retry(NakadiError):  # noqa: N818
    """Raised by a handler to say that the failure is not the event's fault, as in an outage.

    The client waits and calls the handler again, as often as it takes. The event is never skipped
    or dead-lettered for it, and the health is `retrying` meanwhile. A step of a stream application
    may raise it too.

    Args:
        message: What the handler is waiting for. It goes into the log and the health.
        after: How long to wait, in seconds or as a timedelta. By default the waits grow from
            `NAKADION_HANDLER_BACKOFF_SECS`.

    Attributes:
        after: That wait in seconds, or None.
    """

    def __init__(
        self, message: str = "try again later", *, after: float | timedelta | None = None
    ) -> None:
        super().__init__(str(message))
        seconds = after.total_seconds() if isinstance(after, timedelta) else after
        # A time that has passed is no reason to fail, which could dead-letter a good event.
        self.after = None if seconds is None else max(0.0, float(seconds))


class Reject(NakadiError):  # noqa: N818
    """Raised by a handler to say that the event is bad, so that no further try can help.

    `NAKADION_ON_ERROR` applies at once. Any number of events can be rejected in a row without the
    client taking that for an outage.

    Args:
        message: What is wrong with the event. It goes into the log and the dead letter.
    """

    def __init__(self, message: str = "the handler rejected the event") -> None:
        super().__init__(str(message))
