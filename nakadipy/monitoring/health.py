"""Whether a client is well, and what it is doing."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    CONSUMING = "consuming"
    STARTING = "starting"
    CONNECTING = "connecting"
    WAITING_FOR_SLOT = "waiting_for_slot"
    WAITING_FOR_SUBSCRIPTION = "waiting_for_subscription"
    WAITING_FOR_PARTITIONS = "waiting_for_partitions"
    WAITING_FOR_KAFKA = "waiting_for_kafka"
    RESTORING = "restoring"
    RETRYING = "retrying"
    COMMIT_FAILING = "commit_failing"
    SLOW_CALL = "slow_call"
    HOLDING_BACK = "holding_back"
    STOPPING = "stopping"
    STOPPED = "stopped"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Health:
    """Nakadi's troubles leave it `live` and `ready`: no restart would cure them."""

    live: bool
    ready: bool
    consuming: bool
    state: State
    detail: str | None = None
    stream_id: str | None = None
    """What Nakadi's statistics call this client, as the owner of its partitions."""


class AppState(StrEnum):
    """Where a `StreamsApp` is in its life."""

    CREATED = "created"
    REBALANCING = "rebalancing"
    """Also while it connects and restores."""
    RUNNING = "running"
    PENDING_SHUTDOWN = "pending_shutdown"
    NOT_RUNNING = "not_running"
    ERROR = "error"
