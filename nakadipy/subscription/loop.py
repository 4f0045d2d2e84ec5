"""The session loop: one client's run, from starting its dispatcher to its last commit."""

from nakadipy.monitoring.health import State
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.committer import BackgroundCommitter
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.dispatcher import Dispatcher
from nakadipy.subscription.inspection import StreamInspector
from nakadipy.subscription.opening import Prepare
from nakadipy.subscription.slot import StreamSlot


class SessionLoop:
    """Feeds a subscription's batches to one dispatcher, through any number of reconnects."""

    def __init__(
        self, context: ClientContext, dispatcher: Dispatcher, prepare: Prepare | None = None
    ) -> None:
        self.inspector = StreamInspector(context, dispatcher.inspect)
        self._context = context
        self._dispatcher = dispatcher
        self._waiter = Waiter(context)
        self._committer = BackgroundCommitter(context)
        self._slot = StreamSlot(context, dispatcher, self._waiter, prepare)

    def run(self) -> None:
        """Returns after a stop, and raises whatever else ends the client."""
        context = self._context
        self._committer.start()
        self._waiter.start(self._dispatcher.start())
        context.phase = State.CONNECTING, None
        with context.failing_on_error():
            self._slot.run()
        # After a failure the stream ends before the dispatcher does, so that the handler forgets
        # what it holds. After a stop it ends last, so that the handler can still commit that.
        if context.failure is not None:
            with context.failing_on_error():
                self._slot.abort()
        with context.failing_on_error():
            self._dispatcher.close()
        with context.failing_on_error():
            self._slot.close()
        if context.failure is not None:
            raise context.failure

    def close(self) -> None:
        """End the threads that `run` and the inspector started."""
        self._waiter.close()
        self._committer.close()
        self.inspector.close()
