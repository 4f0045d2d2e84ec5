"""Moves a subscription's cursors in Nakadi and in Kafka together, while its bridges run."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import msgspec

from nakadipy.bridge.to_kafka.cursor_log import CursorLog
from nakadipy.bridge.to_kafka.protocol import StoredCursor, transactional_id
from nakadipy.connector import HttpConnector
from nakadipy.errors import NakadiError
from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError, TransactionLostError
from nakadipy.kafka.retries import KAFKA_BACKOFF
from nakadipy.kafka.writer import Writer
from nakadipy.model import Cursor
from nakadipy.service.logs import get_logger
from nakadipy.service.retries import retry
from nakadipy.settings import KafkaSettings
from nakadipy.subscription.ledger import PartitionKey

T = TypeVar("T")

_CLIENT_ID = "nakadipy-bridge-replay"
_TIMEOUT_SECS = 30
_THREADS = 8
_REFUSALS = (400, 401, 403, 404, 422)


def replay(
    settings: KafkaSettings,
    connector: HttpConnector,
    subscription_id: str,
    offsets: Mapping[PartitionKey, str],
) -> None:
    """Reset the subscription to `offsets`, so that its bridges copy the later events again.

    The stored cursors are marked first. That makes the bridges wait, where they would otherwise
    undo the reset.
    """
    clients = Clients(settings)
    with closing(CursorLog(clients, subscription_id)) as log:
        editor = _Editor(clients, subscription_id, log)
        with closing(Admin(clients, _CLIENT_ID)) as admin:
            try:
                log.prepare(admin)
            except KafkaUnavailableError as error:
                raise clients.unreachable(error) from None
        editor.change(offsets, lambda _, old: msgspec.structs.replace(old, replaying=True))
        get_logger().warning(
            "the bridges are paused, which with busy ones lasts a commit timeout; "
            "if this is cut short, run it again"
        )
        try:
            connector.cursors.reset(subscription_id, offsets)
        except NakadiError as error:
            if error.status in _REFUSALS:  # after any other, Nakadi may still carry it out
                editor.change(offsets, lambda _, old: msgspec.structs.replace(old, replaying=False))
            raise
        moved: dict[PartitionKey, Cursor] = {
            (it.event_type, it.partition): it for it in connector.cursors.get(subscription_id)
        }
        # Not deleted: with a cursor to claim by, a bridge that slept through this is turned away.
        editor.change(offsets, lambda key, _: StoredCursor(cursor=moved.get(key)))


class _Editor:
    """Changes stored cursors as their partitions' writers would, which fences those writers."""

    def __init__(self, clients: Clients, subscription_id: str, log: CursorLog) -> None:
        self._clients = clients
        self._subscription_id = subscription_id
        self._log = log

    def change(
        self,
        keys: Mapping[PartitionKey, str],
        edit: Callable[[PartitionKey, StoredCursor], StoredCursor],
    ) -> None:
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(lambda key: self._change_one(key, edit), keys))

    def _change_one(
        self, key: PartitionKey, edit: Callable[[PartitionKey, StoredCursor], StoredCursor]
    ) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECS

        def wait(reason: str) -> None:
            if time.monotonic() > deadline:
                raise KafkaError(f"{reason}. The bridges may be waiting: run the replay again")

        name = transactional_id(self._subscription_id, key)

        def attempt() -> None:
            with closing(Writer(self._clients, _CLIENT_ID, name, wait)) as writer:
                writer.start()
                self._log.write(writer, key, edit(key, self._log.read(key)))
                writer.commit()

        retry(
            attempt,
            on=(KafkaUnavailableError, TransactionLostError),  # a bridge may fence this writer too
            backoff=KAFKA_BACKOFF,
            sleep=time.sleep,
            before_wait=lambda failed: wait(str(failed.error)),
        )
