"""What makes a lane exactly-once: its partition's stored cursor, and how the lane stands to it."""

import msgspec

from nakadipy.bridge.to_kafka.claims import Claims
from nakadipy.bridge.to_kafka.cursor_log import CursorLog
from nakadipy.bridge.to_kafka.protocol import Step, Stored, next_step, transactional_id
from nakadipy.kafka.writer import Writer
from nakadipy.model import Cursor
from nakadipy.subscription.ledger import PartitionKey
from nakadipy.subscription.session import StreamSession


class Fence:
    def __init__(
        self, session: StreamSession, key: PartitionKey, log: CursorLog, claims: Claims
    ) -> None:
        self.transactional_id = transactional_id(session.subscription_id, key)
        self._stream_id = session.stream_id
        self._key = key
        self._log = log
        self._claims = claims
        self._continues: Stored | None = None
        self._in_doubt: Stored | None = None

    def take_over(self) -> Step:
        """Once a new writer has fenced all others. After `WAIT`, it must be called again."""
        found = self._log.read(self._key)
        if (step := next_step(found, self._continues, self._in_doubt)) is Step.WAIT:
            return step
        if step is Step.CLAIM:
            self._claims.claim(self._key, found)
        self._continues, self._in_doubt = found, None
        return step

    def commit(self, writer: Writer, cursor: Cursor) -> None:
        assert self._continues is not None
        # Whatever the lane wrote or claimed before, Nakadi has taken.
        confirmed = self._continues.cursor
        self._store(writer, Stored(cursor=cursor, confirmed=confirmed, stream_id=self._stream_id))

    def note_confirmation(self, writer: Writer) -> None:
        """That Nakadi has the last cursor too, so the next owner can tell a reset from a crash."""
        if (last := self._continues) is not None:
            self._store(writer, msgspec.structs.replace(last, confirmed=last.cursor))

    def _store(self, writer: Writer, stored: Stored) -> None:
        self._in_doubt = stored
        self._log.write(writer, self._key, stored)
        writer.commit()
        self._continues, self._in_doubt = stored, None
