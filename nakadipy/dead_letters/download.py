"""Reads all that an event type holds, through a subscription that is then deleted."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import closing

import structlog

from nakadipy.connector import HttpConnector
from nakadipy.connector.batches import Batch, read_batches
from nakadipy.errors import DeadLetterError
from nakadipy.model import StreamParameters, SubscriptionId

_PARAMETERS = StreamParameters(batch_limit=20, max_uncommitted_events=2000, batch_flush_timeout=1)

log = structlog.get_logger("nakadipy")


def download(
    connector: HttpConnector, event_type: str, go_on: Callable[[], bool]
) -> Iterator[bytes]:
    subscription_id = connector.find_or_create_subscription(
        connector.settings.owning_application or "nakadipy",
        [event_type],
        consumer_group=f"nakadipy-replay-{uuid.uuid4().hex}",
        read_from="begin",
    )
    try:
        yield from _until_caught_up(connector, subscription_id, go_on)
    finally:
        connector.subscriptions.delete(subscription_id)


def _until_caught_up(
    connector: HttpConnector, subscription_id: SubscriptionId, go_on: Callable[[], bool]
) -> Iterator[bytes]:
    with closing(connector.read(subscription_id, _PARAMETERS)) as stream:
        for line in read_batches(stream, connector.settings.line_limit, log):
            if not isinstance(line, Batch):
                raise line
            if not go_on():
                break
            if line.raw_events:
                yield from map(bytes, line.raw_events)
                connector.checkpoint(stream.stream_id, subscription_id, [line.cursor])
            if len(line.raw_events) == _PARAMETERS.batch_limit:
                continue
            if connector.stream_info(subscription_id).unconsumed_events == 0:
                return
    raise DeadLetterError("reading the dead letters ended early, and none was replayed; try again")
