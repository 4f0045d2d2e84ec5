"""What each `AfterBatchAction` means. The client, the test driver and a replay all ask here."""

from nakadipy.errors import AbortedError, HandlerError
from nakadipy.model import AfterBatchAction
from nakadipy.subscription.ledger import Receipt
from nakadipy.subscription.session import StreamSession

# Looking an enum's member up is slow, and this one is needed for nearly every batch.
_CONTINUE = AfterBatchAction.CONTINUE


def carry_out(action: object, session: StreamSession, receipt: Receipt) -> None:
    """Do to the stream what the handler answered for a batch.

    After `STOP` the caller ends the run.

    Raises:
        StreamGoneError: The commit was lost.
        AbortedError: The answer was `ABORT`.
        HandlerError: The answer was not an action.
    """
    if action is _CONTINUE:
        session.acknowledge_soon(receipt)
    elif action is AfterBatchAction.CONTINUE_NO_CHECKPOINT:
        session.hold(receipt)
    elif action is AfterBatchAction.STOP:
        session.halt()
        session.acknowledge(receipt)
    elif action is AfterBatchAction.RECONNECT:
        session.reconnect(receipt)
    elif action is AfterBatchAction.ABORT:
        message = f"the handler returned ABORT for the batch at {receipt.cursor}"
        raise AbortedError(message, receipt.cursor)
    else:
        got = "None" if action is None else f"a {type(action).__name__}"
        raise HandlerError(
            f"the handler returned {got} for the batch at {receipt.cursor}, which was not "
            "committed. Return an AfterBatchAction, such as AfterBatchAction.CONTINUE",
            receipt.cursor,
        )
