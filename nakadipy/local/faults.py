"""Makes the embedded broker misbehave, for a test of how a client copes."""

from collections.abc import Callable
from http import HTTPStatus

from nakadipy.errors import SettingsError
from nakadipy.local.broker import Broker
from nakadipy.local.interference import CommitFailure, PublishFailure
from nakadipy.local.subscriptions.open_stream import OpenStream

_ERROR_STATUSES = frozenset(status for status in HTTPStatus if status >= HTTPStatus.BAD_REQUEST)


class Faults:
    """The faults that an embedded broker can be told to have, to test how a consumer copes.

    Get it from `LocalNakadi.faults`. Any thread may call its methods, and none of them waits.

    A fault on streams acts on those that are open at the call; later streams work as usual. A
    fault on requests acts on the next `times` such requests, and replaces whatever is left from an
    earlier call of the same method.

    Example:
        from nakadipy import AfterBatchAction
        from nakadipy.testing import NakadiFixture

        with NakadiFixture() as nakadi:
            nakadi.publish("orders", [{"id": 1}])
            nakadi.faults.fail_commits(503, times=2)
            metrics = nakadi.drain(lambda events, info: AfterBatchAction.CONTINUE)
            assert metrics.committed_events == 1
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._interference = broker.interference

    def cut_streams(self, subscription_id: str | None = None) -> int:
        """Break the connections of open streams, with no closing line and no last chunk.

        The broker knows of the cut at once, as when a single write fails. A stream with uncommitted
        events keeps its partitions, and takes commits, until its commit timeout. For a break that
        can cost the session, see `reset_connections`.

        Args:
            subscription_id: Cut only this subscription's streams. By default all are cut.

        Returns:
            The number of streams that were cut.

        Raises:
            NakadiError: The subscription does not exist.
        """
        return self._on_streams(subscription_id, OpenStream.cut)

    def reset_connections(self, subscription_id: str | None = None) -> int:
        """Break the connections of open streams, and leave the broker to find out by writing.

        A stream carries on, and keeps its slot, until a write fails. If one write fails, it waits
        for its commits as after `cut_streams`. If two fail together, as when a commit makes room
        for two batches, its session is dropped at once, and further commits get 422.

        Args:
            subscription_id: Break only this subscription's connections. By default all are broken.

        Returns:
            The number of connections that were broken.

        Raises:
            NakadiError: The subscription does not exist.
        """
        return self._on_streams(subscription_id, OpenStream.reset)

    def stall_streams(self, subscription_id: str | None = None) -> int:
        """Make open streams go silent, while their sockets stay open.

        Nothing reaches the client, not even a keep-alive or the stream's end. The broker carries on
        unaware: its timeouts run, and what it writes counts as sent.

        Args:
            subscription_id: Stall only this subscription's streams. By default all are stalled.

        Returns:
            The number of streams that were stalled.

        Raises:
            NakadiError: The subscription does not exist.
        """
        return self._on_streams(subscription_id, _stall)

    def resume_streams(self, subscription_id: str | None = None) -> int:
        """End the stall of open streams. What the broker wrote in the meantime arrives first.

        Args:
            subscription_id: Resume only this subscription's streams. By default all are resumed.

        Returns:
            The number of open streams that this applied to, whether or not they were stalled.

        Raises:
            NakadiError: The subscription does not exist.
        """
        return self._on_streams(subscription_id, _resume)

    def rebalance(self, subscription_id: str | None = None) -> None:
        """Make every stream hand over its partitions, as if consumers had joined or left.

        A partition sends only what its stream has already read ahead. Once nothing of it is
        uncommitted, it goes to the next stream in turn. A stream that is alone, or that asked for
        its partitions by name, gets them back. A stream that does not commit them within its
        commit timeout is closed.

        Args:
            subscription_id: Rebalance only this subscription. By default all are rebalanced.

        Raises:
            NakadiError: The subscription does not exist.
        """
        self._broker.force_hand_over(subscription_id)

    def repartition(self, event_type: str, partitions: int) -> None:
        """Give an event type more partitions, as `PUT /event-types/T/partition-count` does.

        Every stream that reads the event type is closed with the note of a cursor reset, although
        no cursor moves. New streams get 409 until the old ones are gone, and then read the new
        partitions from their beginning.

        Args:
            event_type: The name of the event type.
            partitions: How many partitions it has afterwards.

        Raises:
            SettingsError: `partitions` is not a whole number.
            NakadiError: The event type does not exist or has more partitions already, or
                `partitions` is above 100.
        """
        if type(partitions) is not int:
            raise SettingsError([f"partitions must be a whole number, not {partitions!r}"])
        self._broker.repartition(event_type, partitions, wait=False)

    def fail_connects(self, status: int = 503, times: int | None = 1) -> None:
        """Refuse the next requests for a stream.

        Args:
            status: The HTTP error status to answer with.
            times: How many requests to refuse. `None` refuses all until `clear`.

        Raises:
            SettingsError: `status` is not an error status, or `times` is below 1.
        """
        self._interference.connect_status.set(_status(status), _times(times))

    def fail_commits(self, status: int = 503, times: int | None = 1, stored: bool = False) -> None:
        """Answer the next commits with an error.

        Args:
            status: The HTTP error status to answer with.
            times: How many commits to fail. `None` fails all until `clear`.
            stored: Whether the commits take effect all the same, as when only the reply is lost.

        Raises:
            SettingsError: `status` is not an error status, `times` is below 1, or `stored` is not a
                bool.
        """
        failure = CommitFailure(_status(status), _stored(stored))
        self._interference.commit_failure.set(failure, _times(times))

    def miss_commits(self, times: int | None = 1) -> None:
        """Store the next commits and answer them as usual, but keep them from their streams.

        The stream never learns of that commit, or of later ones on the same partition. It reaches
        its uncommitted limit, sends only keep-alives, and ends at its commit timeout. A stream that
        begins to close before that reads the stored cursors again. The next stream works as usual.

        Args:
            times: For how many partitions a commit is missed. Only a cursor that moves forward
                counts. `None` misses all until `clear`, which does not mend a stream.

        Raises:
            SettingsError: `times` is below 1.
        """
        self._interference.missed_commit.set(True, _times(times))

    def fail_publishes(
        self, status: int = 207, times: int | None = 1, every: int = 2, stored: bool = False
    ) -> None:
        """Fail the write of the next valid batches that are published over HTTP.

        Args:
            status: 207 fails part of a batch, and an error status refuses all of it.
            times: How many batches this applies to. `None` means all until `clear`.
            every: With 207, every `every`-th event is reported as timed out, and the others as
                submitted. A batch with fewer events therefore gets 200.
            stored: Whether the events that are reported as failed are stored all the same.

        Raises:
            SettingsError: `status` is neither 207 nor an error status, `times` or `every` is below
                1, or `stored` is not a bool.
        """
        if type(every) is not int or every < 1:
            raise SettingsError([f"every must be 1 or more, not {every!r}"])
        checked = 207 if status == HTTPStatus.MULTI_STATUS else _status(status)
        failure = PublishFailure(checked, every, _stored(stored))
        self._interference.publish_failure.set(failure, _times(times))

    def delay_commits(self, seconds: float, times: int | None = None) -> None:
        """Hold commits back before the broker looks at them, so that one can come too late.

        Args:
            seconds: How long to hold each commit.
            times: How many commits to hold. `None` holds all until `clear`.

        Raises:
            SettingsError: `seconds` is negative or not a number, or `times` is below 1.
        """
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
            raise SettingsError([f"seconds must be a number, 0 or more, not {seconds!r}"])
        self._interference.commit_delay.set(seconds, _times(times))

    def clear(self) -> None:
        """Drop all failures and delays, let the held commits through, and end every stall."""
        self._interference.clear()
        self.resume_streams()

    def _on_streams(self, subscription_id: str | None, act: Callable[[OpenStream], None]) -> int:
        with self._broker.changed:
            streams = self._broker.open_streams(subscription_id)
            for stream in streams:
                act(stream)
            self._broker.changed.notify_all()
            return len(streams)


def _stall(stream: OpenStream) -> None:
    stream.is_stalled = True


def _resume(stream: OpenStream) -> None:
    stream.is_stalled = False


def _status(status: object) -> int:
    if not isinstance(status, int) or status not in _ERROR_STATUSES:
        raise SettingsError([f"status must be an HTTP error status, such as 503, not {status!r}"])
    return int(status)


def _stored(stored: object) -> bool:
    if not isinstance(stored, bool):
        raise SettingsError([f"stored must be True or False, not {stored!r}"])
    return stored


def _times(times: object) -> int | None:
    if times is None or (type(times) is int and times >= 1):
        return times
    raise SettingsError([f"times must be 1 or more, or None for until clear(), not {times!r}"])
