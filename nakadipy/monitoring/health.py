"""Whether a client, bridge or stream application is well, and what it is doing."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    """What a client, bridge or stream application is doing, as its `Health` reports it."""

    CONSUMING = "consuming"
    """It is reading, whether busy or quiet, and nothing hinders it."""
    STARTING = "starting"
    """It is starting. A client is creating and starting its handler."""
    CONNECTING = "connecting"
    """It has no stream. The detail has the last error, or why the last stream ended."""
    WAITING_FOR_SLOT = "waiting_for_slot"
    """Every partition has another consumer, or the cursors are being reset."""
    WAITING_FOR_SUBSCRIPTION = "waiting_for_subscription"
    """The subscription does not exist, and `NAKADION_WAIT_FOR_SUBSCRIPTION` is on."""
    WAITING_FOR_PARTITIONS = "waiting_for_partitions"
    """It is connected but has no partitions yet, as while another consumer hands them over."""
    WAITING_FOR_KAFKA = "waiting_for_kafka"
    """A bridge cannot reach Kafka, or is held up by a replay."""
    RESTORING = "restoring"
    """A stream application is reading changelogs. The detail says how much is left."""
    RETRYING = "retrying"
    """A batch, or the writing of dead letters, is failing and being tried again."""
    COMMIT_FAILING = "commit_failing"
    """A commit is failing and being tried again."""
    SLOW_CALL = "slow_call"
    """A call of your code has run for 30 seconds, or for 70% of a shorter commit timeout."""
    HOLDING_BACK = "holding_back"
    """Batches that the handler holds back reach the uncommitted limit, so Nakadi sends no more."""
    STUCK = "stuck"
    """Its streams are cut at the same place again and again. The detail says how to get past."""
    PAUSED = "paused"
    """The client's `pause()` was called, and it starts no batch until `resume()`."""
    STOPPING = "stopping"
    """It was asked to stop, and is finishing its work."""
    STOPPED = "stopped"
    """It has ended without an error."""
    FAILED = "failed"
    """An error has ended it. The detail is that error."""


@dataclass(frozen=True, slots=True)
class Health:
    """A snapshot of whether a client, bridge or stream application is well.

    Troubles of Nakadi's leave it `live` and `ready`, because no restart would cure them.
    """

    live: bool
    """False if it has failed, or a call of your code has run for over `NAKADION_MAX_HANDLER_SECS`.
    """
    ready: bool
    """False while a client starts or stops, and once it has ended.

    A stream application is ready while it connects and restores.
    """
    consuming: bool
    """Whether nothing hinders it, which is when `state` is `CONSUMING`."""
    state: State
    """What it is doing."""
    detail: str | None = None
    """More about the state, such as the last error, or None."""
    stream_id: str | None = None
    """The main stream's id, under which Nakadi's statistics list its partitions, or None."""


class AppState(StrEnum):
    """The stage of its life that a `StreamsApp` is in."""

    CREATED = "created"
    """It has not been started."""
    REBALANCING = "rebalancing"
    """It is connecting, waiting for its tasks or restoring their stores."""
    RUNNING = "running"
    """Its tasks are processing records."""
    PENDING_SHUTDOWN = "pending_shutdown"
    """It was asked to stop, and is finishing its work."""
    NOT_RUNNING = "not_running"
    """It has ended without an error."""
    ERROR = "error"
    """An error has ended it."""
