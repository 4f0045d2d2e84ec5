"""Settles with Nakadi, before a partition's first write, that its batches are new and ours."""

import threading
from contextlib import suppress

from nakadipy.bridge.to_kafka.context import BridgeContext
from nakadipy.bridge.to_kafka.cursor_log import CursorLog
from nakadipy.bridge.to_kafka.protocol import StoredCursor
from nakadipy.dead_letters.policy import Redeliver
from nakadipy.errors import ClientError, CursorUnprocessableError, TokenError
from nakadipy.model import Cursor
from nakadipy.monitoring.metrics import EndReason
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession
from nakadipy.subscription.stored_cursors import owned_partitions

_REPLAY_ADVICE = "to copy events again, run `nakadipy bridge replay`"


class Claims:
    """The claims of one stream's partitions.

    A claim commits the cursor that Kafka has stored to Nakadi. Nakadi accepts that only from the
    partition's owner, and answers `outdated` if it was not behind. If it was behind, the stream is
    sending events that Kafka already has, so the stream is given up: that is a catch-up.

    Claims are made one at a time, and none after a catch-up. A catch-up moves the other partitions'
    cursors too, so their claims would then wrongly look as if all was well.
    """

    def __init__(self, bridge: BridgeContext, session: StreamSession, log: CursorLog) -> None:
        self._bridge = bridge
        self._session = session
        self._log = log
        self._lock = threading.Lock()
        self._claimed: set[PartitionKey] = set()
        self._is_over = False

    def claim(self, key: PartitionKey, stored: StoredCursor) -> None:
        """Returns only if the partition's unwritten batches all follow the stored cursor."""
        with self._lock:
            if self._is_over:
                raise Redeliver("the stream has been given up")
            self._is_over = True  # until the answer is known: a second try would be `outdated`
            try:
                was_behind = self._bring_up(key, stored)
            except (ClientError, TokenError) as error:
                raise self._failed(error) from error
            self._claimed.add(key)
            if not was_behind:
                self._is_over = False
                return
            self._catch_up_the_others()
        self._bridge.count("catch_ups")
        self._session.discard(EndReason.CAUGHT_UP, "Kafka already has some of this stream's events")
        raise Redeliver("Nakadi was behind Kafka")

    def _bring_up(self, key: PartitionKey, stored: StoredCursor) -> bool:
        """Commits the stored cursor, and says whether Nakadi was behind it."""
        if stored.cursor is None:
            return False
        was_reset = stored.confirmed is not None and self._moves(stored.confirmed)
        was_behind = stored.confirmed != stored.cursor and self._moves(stored.cursor)
        log = self._session.log.bind(event_type=key[0], partition=key[1], to=stored.cursor.offset)
        if was_reset:
            self._bridge.count("undone_resets")
            log.error(
                "a cursor reset was undone, because Kafka has these events", advice=_REPLAY_ADVICE
            )
        elif was_behind:
            log.warning(
                "Nakadi's cursor was behind Kafka's, as after a crash, and has been moved up",
                advice=f"if that undid a reset: {_REPLAY_ADVICE}",
            )
        return was_reset or was_behind

    def _moves(self, cursor: Cursor) -> bool:
        try:
            (result,) = self._session.commit_once([cursor])
        except CursorUnprocessableError as error:
            # The cursor is so old that no stream can start before it.
            if "is unavailable" in (error.detail or ""):
                return False
            raise
        return not result.outdated

    def _catch_up_the_others(self) -> None:
        """Bring the stream's other partitions up too, or each would cost a reconnect of its own.

        A cursor that Kafka has stored is always safe to commit.
        """
        with suppress(ClientError, TokenError):
            for key in sorted(owned_partitions(self._bridge, self._session) or ()):
                if key not in self._claimed and not (stored := self._log.last_read(key)).replaying:
                    with suppress(CursorUnprocessableError):  # it has moved meanwhile
                        self._bring_up(key, stored)

    def _failed(self, error: ClientError | TokenError) -> Exception:
        if isinstance(error, CursorUnprocessableError) or not self._session.state.takes_commits:
            self._session.discard(EndReason.COMMIT_REJECTED, str(error))
        elif not self._bridge.commit_retry_policy.allows_retry(error):
            return error
        return Redeliver(f"a partition could not be claimed: {error}")
