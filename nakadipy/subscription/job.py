"""A batch on its way from the reader to a dispatcher."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from nakadipy.errors import UnparsableBatchError
from nakadipy.model import BatchInfo
from nakadipy.subscription.ledger import Receipt

if TYPE_CHECKING:
    from nakadipy.connector.stream.batches import Batch
    from nakadipy.subscription.session import StreamSession


class Job(msgspec.Struct, eq=False):
    """A batch, with the session and the receipt through which its fate is reported."""

    batch: "Batch"
    receipt: Receipt
    session: "StreamSession"
    error: UnparsableBatchError | None = None
    """Set for a line of which only the cursor could be read."""

    def info(self, commit: Callable[[], None]) -> BatchInfo:
        """What the handler is told of the batch. `commit` is behind its `checkpoint()`."""
        session, batch = self.session, self.batch
        ids = session.subscription_id, session.stream_id
        return BatchInfo(*ids, batch.cursor, commit, batch.note, session.wait_for_stop)
