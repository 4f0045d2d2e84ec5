"""The session loop: one client's run, from starting its dispatcher to its last commit."""

from nakadipy.monitoring.health import State
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.committer import BackgroundCommitter
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.dispatcher import Dispatcher, Handlers
from nakadipy.subscription.extra_streams import ExtraStreams
from nakadipy.subscription.inspection import StreamInspector
from nakadipy.subscription.main_stream import MainStream
from nakadipy.subscription.opening import Prepare
from nakadipy.subscription.slot import StreamSlot
from nakadipy.subscription.steering.planner import Planner
from nakadipy.subscription.steering.rounds import Steering


class SessionLoop:
    """Feeds a subscription's batches to one dispatcher, through any number of streams."""

    def __init__(
        self,
        context: ClientContext,
        dispatcher: Dispatcher,
        prepare: Prepare | None = None,
        handlers: Handlers | None = None,
    ) -> None:
        self.inspector = StreamInspector(context, dispatcher.inspect)
        self._context = context
        self._dispatcher = dispatcher
        self._waiter = Waiter(context)
        self._committer = BackgroundCommitter(context)
        self._planner = planner = Planner(context, handlers)
        self.held_partitions = planner.held_partitions
        self._slot = StreamSlot(context, dispatcher, self._waiter)
        self._extras = ExtraStreams(context, dispatcher)
        self._steering = Steering(context, planner, handlers, self._extras)
        self._main = MainStream(context, self._slot, self._waiter, planner, self._steering, prepare)

    def run(self) -> None:
        """Returns after a stop, and raises whatever else ends the client."""
        context = self._context
        self._committer.start()
        self._waiter.start(self._dispatcher.start())
        self._planner.start()
        context.phase = State.CONNECTING, None
        self._steering.start()
        with context.failing_on_error():
            self._main.run()
        # After a failure the streams end before the dispatcher does, so that the handler forgets
        # what it holds. After a stop they end last, so that the handler can still commit that.
        if context.failure is not None:
            with context.failing_on_error():
                self._slot.abort()
        self._extras.stop_reading()
        with context.failing_on_error():
            self._dispatcher.close()
        self._extras.begin_closing()
        with context.failing_on_error():
            self._slot.vacate()
        self._extras.join()
        if context.failure is not None:
            raise context.failure

    def close(self) -> None:
        """End the threads that `run` and the inspector started."""
        self._steering.close()
        self._waiter.close()
        self._committer.close()
        self.inspector.close()
