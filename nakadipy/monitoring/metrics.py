"""Snapshots of what a service has done so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypeAlias

from nakadipy.monitoring.health import AppState


class EndReason(StrEnum):
    """Why a subscription stream ended: the `reason` in the log and in the disconnects metric."""

    STREAM_TIMEOUT = "stream_timeout"
    """Nakadi closed the stream because it had been open for as long as a stream may be."""
    STREAM_LIMIT = "stream_limit"
    """Nakadi had sent the `NAKADION_STREAM_LIMIT` events that were asked for."""
    KEEP_ALIVE_LIMIT = "keep_alive_limit"
    """Every partition had sent `NAKADION_STREAM_KEEP_ALIVE_LIMIT` keep-alives in a row."""
    CLOSED_BY_SERVER = "closed_by_server"
    """Nakadi closed the stream and gave no reason, as it does when it restarts."""
    CURSORS_RESET = "cursors_reset"
    """Someone reset the subscription's cursors."""
    RECONNECT_REQUESTED = "reconnect_requested"
    """The handler asked for a new stream."""
    CAUGHT_UP = "caught_up"
    """The client committed past events that this stream would repeat, and so gave it up.

    That follows a slow batch's late commit, or a bridge moving Nakadi's cursors up to Kafka's.
    """
    STOPPING = "stopping"
    """The client was asked to stop."""
    HAND_OVER = "hand_over"
    """The client left the stream, because its uncommitted events would have held up a hand-over."""
    PAUSED = "paused"
    """The client was paused for most of the commit timeout, with batches waiting."""
    UNCOMMITTED_LIMIT_TOO_LOW = "uncommitted_limit_too_low"
    """The handler held back all that the client had asked for, so the client asks for more."""

    COMMIT_TIMEOUT = "commit_timeout"
    """An event stayed uncommitted for longer than the stream's commit timeout."""
    BLOCKED = "blocked"
    """Nakadi's operator has blocked this consumer."""
    CONNECTION_LOST = "connection_lost"
    """The connection broke."""
    SILENCE = "silence"
    """No line arrived in time, not even a keep-alive, so the connection was taken for dead."""
    COMMIT_REJECTED = "commit_rejected"
    """Nakadi refused a commit, usually because it no longer knew the stream."""
    COMMIT_FAILED = "commit_failed"
    """A commit did not get through."""
    OVERTAKEN = "overtaken"
    """Events expired ahead of the stream, which Nakadi then lets skip others that have not."""
    COMMIT_MISSED = "commit_missed"
    """Nakadi stored a commit, but sent no more events because its stream had not heard of it."""
    HAND_OVER_MISSED = "hand_over_missed"
    """Nakadi closed the stream, because a partition was not handed over within the commit timeout.
    """
    BATCH_FAILED = "batch_failed"
    """A batch failed, and the client gave up the stream so that Nakadi sends the batch again."""
    CLIENT_FAILED = "client_failed"
    """An error ended the client."""


@dataclass(frozen=True, slots=True)
class Timings:
    """A histogram of how long calls or requests took."""

    count: int = 0
    """How many were timed."""
    total_secs: float = 0
    """The sum of their durations."""
    buckets: Mapping[float, int] = field(default_factory=dict)
    """For each bound in seconds, how many took at most that long. The last bound is infinity."""


@dataclass(frozen=True, slots=True)
class Lag:
    """How far a partition's commits are behind its newest event. None means unknown, not 0."""

    events: int | None
    """How many events are not committed yet."""
    seconds: int | None
    """The age of the oldest event that is not committed yet."""


@dataclass(frozen=True, slots=True)
class Metrics:
    """A snapshot of what a client has done since it started.

    Events that come twice are counted twice. Comparing two snapshots leaves out bytes, times and
    lag, which differ from run to run.
    """

    events: int
    """The events received."""
    batches: int
    """The batches of events received."""
    keep_alives: int
    """The lines received that had no events."""
    committed_events: int
    """The events whose commit Nakadi has confirmed."""
    commits: Mapping[str, int]
    """The commits by outcome: `committed` and `outdated` count cursors, `failed` counts requests.
    """
    disconnects: Mapping[str, int]
    """The streams that have ended, by the `reason` that the log gives."""
    uncommitted_events: int = 0
    """The events that were received on the open streams, and are not committed yet."""
    held_events: int = 0
    """Those of `uncommitted_events` for which the handler returned `CONTINUE_NO_CHECKPOINT`."""
    queued_batches: int = 0
    """The batches that are waiting for the concurrent worker, or for their events to finish."""
    skipped_events: int = 0
    """The events dropped under `NAKADION_ON_ERROR=skip`. A line that is not JSON counts as one."""
    dead_lettered_events: int = 0
    """The events written as dead letters. A line that is not JSON counts as one."""
    received_bytes: int = field(default=0, compare=False)
    """The bytes of the lines received, after decompression."""
    uncommitted_age_secs: float = field(default=0, compare=False)
    """The time since the oldest of `uncommitted_events` was received, or 0 if there is none."""
    handler_time: Timings = field(default_factory=Timings, compare=False)
    """How long each call of the handler took."""
    commit_time: Timings = field(default_factory=Timings, compare=False)
    """How long each commit request took."""
    lag: Mapping[tuple[str, str], Lag] = field(default_factory=dict, compare=False)
    """The lag of the client's own partitions at the last poll, by event type and partition."""
    # By keyword, so that the fields of `BridgeMetrics` keep their positions.
    expired_events: int = field(default=0, kw_only=True)
    """The events that expired before the subscription had read them. Each loss counts once."""
    streams: int = field(default=0, compare=False, kw_only=True)
    """The streams that are open."""
    paused: bool = field(default=False, kw_only=True)
    """Whether the client is paused."""
    handler_errors: Mapping[str, Mapping[str, int]] = field(
        default_factory=dict, compare=False, kw_only=True
    )
    """The handler's failed attempts, by event type and then by `HandlerError.kind`."""
    handler_retries: Mapping[str, Mapping[str, int]] = field(
        default_factory=dict, compare=False, kw_only=True
    )
    """Those of `handler_errors` for which another attempt was planned."""


@dataclass(frozen=True, slots=True)
class BridgeMetrics(Metrics):
    """A snapshot of what a bridge to Kafka has done since it started, on top of `Metrics`."""

    records: int = 0
    """The records that Kafka has committed."""
    transactions: int = 0
    """The transactions that Kafka has committed."""
    lost_transactions: int = 0
    """The transactions that failed, or whose outcome had to be looked up.

    Each was made again, unless it had succeeded after all.
    """
    catch_ups: int = 0
    """The streams that were given up because Nakadi's cursors were behind what Kafka has."""
    undone_resets: int = 0
    """The partitions whose cursor was reset in Nakadi alone, and which the bridge moved back."""
    replaced_timestamps: int = 0
    """The events whose `occurred_at` was missing, or was a time that their topic refuses."""
    expiring_records: int = 0
    """The records that were older than their topic's retention, which Kafka may soon delete."""


@dataclass(frozen=True)
class ReverseMetrics:
    """A snapshot of what a bridge to Nakadi has done since it started.

    A record that is published again counts again.
    """

    published_events: int = 0
    """The events that Nakadi has stored."""
    skipped_events: int = 0
    """The records dropped under `NAKADION_ON_ERROR=skip`."""
    dead_lettered_events: int = 0
    """The records written as dead letters."""
    tombstones: int = 0
    """The records that had no value, and so could not become events."""
    lag: Mapping[tuple[str, int], int] = field(default_factory=dict)
    """The offsets not published yet at the last fetch, by topic and partition."""


@dataclass(frozen=True, slots=True)
class ClockReading:
    """The clock of a windowed step in one task, or that task's stream time."""

    time_ms: int | None
    """Its time in milliseconds since 1970, or None while its first watermark is not known."""
    latest_ms: int
    """The latest timestamp that has reached it, which is its time unless it is held back."""
    held_by: str | None
    """What holds it back: a source's partition such as `orders:3`, or a task such as `task 0_3`."""


@dataclass(frozen=True)
class StreamsMetrics:
    """A snapshot of what one instance of a stream application has done since it started.

    A record that is processed again after a failure counts again.
    """

    state: AppState
    """The stage of its life that the instance is in."""
    processed: int
    """The records processed, those read from repartition topics included."""
    dropped: Mapping[str, int]
    """The records that did not get through, by reason, such as `late` or `null_key`."""
    commits: int
    """The commits made."""
    lost_commits: int
    """How often the instance had to go back to its last commit."""
    rebalances: int
    """The assignments of partitions received."""
    active_tasks: tuple[str, ...]
    """The ids of the tasks that run here."""
    standby_tasks: tuple[str, ...]
    """The ids of the tasks of whose stores this instance keeps a copy."""
    restored_records: int
    """The changelog records applied to stores."""
    restore_remaining: int
    """The changelog offsets that active tasks still wait for."""
    incomplete_restores: int
    """The restores after which a store may lack state.

    Kafka had deleted changelog records that were still needed, or state and offsets did not match.
    """
    lag: Mapping[tuple[str, int], int]
    """The offsets not processed yet at the last fetch, by topic and partition."""
    commit_time: Timings
    """How long each commit took."""
    sources: Mapping[str, BridgeMetrics] = field(default_factory=dict)
    """The metrics of the application's bridges from Nakadi, by their event types."""
    sinks: Mapping[str, ReverseMetrics] = field(default_factory=dict)
    """The metrics of the application's bridges to Nakadi, by their event types."""
    clocks: Mapping[tuple[str, str], ClockReading] = field(default_factory=dict)
    """The clocks that have seen a record, by their task's id and their step's name."""


AnyMetrics: TypeAlias = Metrics | ReverseMetrics | StreamsMetrics
