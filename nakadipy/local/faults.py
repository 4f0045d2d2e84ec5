"""Makes the embedded broker misbehave, for a test of how a client copes."""

from collections.abc import Callable
from http import HTTPStatus

from nakadipy.errors import SettingsError
from nakadipy.local.broker import Broker
from nakadipy.local.interference import CommitFailure, PublishFailure
from nakadipy.local.subscriptions.open_stream import OpenStream

_ERROR_STATUSES = frozenset(status for status in HTTPStatus if status >= HTTPStatus.BAD_REQUEST)


class Faults:
    """`LocalNakadi.faults`. Any thread may call these, and none of them waits.

    A fault on streams acts on those that are open now, of one subscription or of all, and returns
    how many that were. A fault on requests acts on the next `times` of them, or on all until
    `clear()` if that is `None`, and replaces what is left of an earlier call of the same method.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._interference = broker.interference

    def cut_streams(self, subscription_id: str | None = None) -> int:
        """Break the connections, with no closing line and no last chunk.

        As after any disconnect, a stream with uncommitted events keeps its partitions, and takes
        commits, until its commit timeout.
        """
        return self._on_streams(subscription_id, OpenStream.cut)

    def stall_streams(self, subscription_id: str | None = None) -> int:
        """Let nothing through, not even a keep-alive or the end, and leave the sockets open.

        The broker carries on unaware: its timeouts run, and what it writes counts as sent.
        """
        return self._on_streams(subscription_id, _stall)

    def resume_streams(self, subscription_id: str | None = None) -> int:
        """End a stall. What was written in the meantime arrives first."""
        return self._on_streams(subscription_id, _resume)

    def rebalance(self, subscription_id: str | None = None) -> None:
        """Ask every stream to hand over its partitions, each as soon as it is committed.

        They go to the next stream in turn. A stream that is alone, or named its partitions, gets
        them back, as if another had joined, taken them and left. One that has not committed them
        within its commit timeout is closed.
        """
        self._broker.force_hand_over(subscription_id)

    def fail_connects(self, status: int = 503, times: int | None = 1) -> None:
        """Refuse requests for a stream."""
        self._interference.connect_status.set(_status(status), _times(times))

    def fail_commits(self, status: int = 503, times: int | None = 1, stored: bool = False) -> None:
        """Answer commits with an error. With `stored`, they take effect all the same."""
        failure = CommitFailure(_status(status), _stored(stored))
        self._interference.commit_failure.set(failure, _times(times))

    def fail_publishes(
        self, status: int = 207, times: int | None = 1, every: int = 2, stored: bool = False
    ) -> None:
        """Fail the write of valid batches that come over HTTP.

        With 207, every `every`-th event times out and the others are submitted, so a shorter batch
        gets 200. Any other status refuses the whole batch. With `stored`, the events that are
        reported as failed are stored all the same.
        """
        if type(every) is not int or every < 1:
            raise SettingsError([f"every must be 1 or more, not {every!r}"])
        checked = 207 if status == HTTPStatus.MULTI_STATUS else _status(status)
        failure = PublishFailure(checked, every, _stored(stored))
        self._interference.publish_failure.set(failure, _times(times))

    def delay_commits(self, seconds: float, times: int | None = None) -> None:
        """Hold commits back before they are looked at, so one can miss the commit timeout."""
        if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not seconds >= 0:
            raise SettingsError([f"seconds must be a number, 0 or more, not {seconds!r}"])
        self._interference.commit_delay.set(seconds, _times(times))

    def clear(self) -> None:
        """Drop the failures and delays, let the delayed commits through, and end every stall."""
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
