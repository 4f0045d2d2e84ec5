"""Reads event types through a temporary subscription, which is deleted afterwards."""

import re
import shlex
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Literal

import structlog

from nakadipy.connector import HttpConnector
from nakadipy.connector.admin.subscriptions import Offsets
from nakadipy.connector.stream.batches import Batch, read_batches
from nakadipy.errors import DeadLetterError, NakadiError, NoSubscriptionError
from nakadipy.model import StreamParameters, SubscriptionId
from nakadipy.resources import Subscription

_TEMPORARY_GROUP = re.compile(r"nakadipy-(replay|tail)-[0-9a-f]{32}")
_PARAMETERS = StreamParameters(batch_limit=20, max_uncommitted_events=2000, batch_flush_timeout=1)

log = structlog.get_logger("nakadipy")


@contextmanager
def temporary_subscription(
    connector: HttpConnector,
    purpose: Literal["replay", "tail"],
    event_types: Sequence[str],
    read_from: Literal["begin", "end"] | Offsets,
) -> Iterator[SubscriptionId]:
    """Create a subscription for the length of a `with` block, and give its id.

    Its consumer group names the purpose, so that `leftovers` can find it if the process is killed.
    """
    group = f"nakadipy-{purpose}-{uuid.uuid4().hex}"
    subscription_id = connector.subscriptions.create(
        _owner(connector), event_types, consumer_group=group, read_from=read_from
    ).id
    try:
        yield subscription_id
    finally:
        try:
            connector.subscriptions.delete(subscription_id)
        except NoSubscriptionError:
            pass
        except NakadiError as error:
            error.remedy = f"It is left behind; delete it: {deletion_command(subscription_id)}"
            raise


def leftovers(connector: HttpConnector) -> Iterator[Subscription]:
    """Yield this application's temporary subscriptions that no stream is reading."""
    for item in connector.subscriptions.list(owning_application=_owner(connector)):
        if _TEMPORARY_GROUP.fullmatch(item.consumer_group) and _is_abandoned(connector, item.id):
            yield item


def deletion_command(subscription_id: str) -> str:
    """The command line with which a user deletes the subscription."""
    return f"nakadipy subscriptions delete --subscription {shlex.quote(subscription_id)} --yes"


def _owner(connector: HttpConnector) -> str:
    return connector.settings.owning_application or "nakadipy"


def _is_abandoned(connector: HttpConnector, subscription_id: str) -> bool:
    try:
        info = connector.stream_info(subscription_id)
    except NoSubscriptionError:
        return False
    return not any(part.stream_id for item in info.event_types for part in item.partitions)


def download(
    connector: HttpConnector, event_type: str, go_on: Callable[[], bool]
) -> Iterator[bytes]:
    """Yield every event that the event type holds, for as long as `go_on` returns true.

    Raises:
        DeadLetterError: The stream ended, or `go_on` returned false, before all was read.
    """
    with temporary_subscription(connector, "replay", [event_type], "begin") as subscription_id:
        yield from _until_caught_up(connector, subscription_id, go_on)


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
    raise DeadLetterError("reading the dead letters ended early, and none was used; try again")
