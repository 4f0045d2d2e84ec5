"""What makes a partition's writer exactly-once: the cursor that is stored with its records."""

import msgspec

from nakadipy.bridge.to_kafka.claims import Claims
from nakadipy.bridge.to_kafka.cursor_log import CursorLog
from nakadipy.bridge.to_kafka.protocol import StoredCursor, WriterStep, next_step, transactional_id
from nakadipy.kafka.writer import Writer
from nakadipy.model import Cursor
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession


class ReplayUnderWayError(Exception):
    """`nakadipy bridge replay` is moving the cursors, and nothing may be written until it ends."""


class Fence:
    """One partition's stored cursor, as its writer knows it.

    All writers of a partition use one transactional id, so starting a producer fences every earlier
    one. What the cursor topic then holds is final, and tells the new producer where it stands.
    """

    def __init__(
        self, session: StreamSession, key: PartitionKey, log: CursorLog, claims: Claims
    ) -> None:
        self.transactional_id = transactional_id(session.subscription_id, key)
        self._stream_id = session.stream_id
        self._key = key
        self._log = log
        self._claims = claims
        self._continues: StoredCursor | None = None
        self._in_doubt: StoredCursor | None = None

    def take_over(self) -> WriterStep:
        """Read the stored cursor for a new producer, and claim the partition if that is needed.

        Raises `ReplayUnderWayError` if it has to be called again later.
        """
        found = self._log.read(self._key)
        step = next_step(found, self._continues, self._in_doubt)
        if step is WriterStep.WAIT:
            raise ReplayUnderWayError("a replay has begun; if it was cut short, run it again")
        if step is WriterStep.CLAIM:
            self._claims.claim(self._key, found)
        self._continues, self._in_doubt = found, None
        return step

    def commit(self, writer: Writer, cursor: Cursor) -> None:
        """Commit the open transaction, with `cursor` as the partition's new position."""
        assert self._continues is not None
        # Whatever this writer wrote or claimed before, Nakadi has taken.
        confirmed = self._continues.cursor
        self._store(
            writer, StoredCursor(cursor=cursor, confirmed=confirmed, stream_id=self._stream_id)
        )

    def note_confirmation(self, writer: Writer) -> None:
        """Store that Nakadi has the last cursor too, which tells a later reset from a crash."""
        if (last := self._continues) is not None:
            self._store(writer, msgspec.structs.replace(last, confirmed=last.cursor))

    def _store(self, writer: Writer, stored: StoredCursor) -> None:
        self._in_doubt = stored
        self._log.write(writer, self._key, stored)
        writer.commit()
        self._continues, self._in_doubt = stored, None
