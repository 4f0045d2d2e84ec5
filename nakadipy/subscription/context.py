"""What belongs to a client as a whole, and not to one of its streams."""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping, Set
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from nakadipy.connector import NakadiConnector
from nakadipy.connector.avro.misreading import may_misread
from nakadipy.connector.http.retries import RetryPolicy
from nakadipy.errors import StreamGoneError
from nakadipy.model import StreamId, SubscriptionId
from nakadipy.monitoring.counters import Counters
from nakadipy.monitoring.health import State
from nakadipy.service.context import SLOW_CALL_SECS, Activity, ServiceContext
from nakadipy.settings.client import ClientSettings
from nakadipy.subscription.checks.watching import Checks
from nakadipy.subscription.plan import StreamPlan

if TYPE_CHECKING:
    from nakadipy.subscription.session import StreamSession

SHARE_BEFORE_WARNING = 0.7
"""How much of the commit timeout may pass before the log warns of it."""
PAUSE_POLL_SECS = 0.05
_MOST_RECENT_IDS = 256

running_for: ContextVar["ClientContext | None"] = ContextVar("nakadipy_client", default=None)
"""Set wherever a client's handler runs."""


class Sessions:
    """A client's streams. Any thread may read them.

    Attributes:
        current: The sessions that are in a slot. The main stream's is first, if there is one.
        changed: Set whenever those change.
        has_had_extras: Whether there has ever been an extra stream.
        recent_ids: The newest streams' ids. Nakadi may list a stream long after it was left.
        requests: The plans of the streams that are being asked for, which Nakadi may list already.
        others_seen_at: When the statistics last showed a stream of another consumer.
        watches_for_others: Whether the client remembers work that another consumer would outdate.
    """

    def __init__(self) -> None:
        self.current: tuple[StreamSession, ...] = ()
        self.changed = threading.Event()
        self.has_had_extras = False
        self.recent_ids: tuple[StreamId, ...] = ()
        self.requests: list[StreamPlan] = []
        self.others_seen_at = -math.inf
        self.watches_for_others = False
        self._recent: tuple[StreamSession, ...] = ()
        self._lock = threading.Lock()

    @property
    def has_had_any(self) -> bool:
        return bool(self._recent)

    def taking_commits(self) -> list["StreamSession"]:
        """Also those that have left their slot, for as long as a thread still works on them."""
        return [session for session in self._recent if session.state.takes_commits]

    def note_listed(self, stream_ids: Set[str]) -> None:
        """The subscription's statistics show these streams."""
        if not stream_ids <= set(self.recent_ids):
            self.others_seen_at, self.watches_for_others = time.monotonic(), False

    def add(self, session: "StreamSession") -> None:
        with self._lock:
            self.has_had_extras |= session.plan.is_extra
            self.recent_ids = (*self.recent_ids[-_MOST_RECENT_IDS:], session.stream_id)
            others = self.current
            self.current = (*others, session) if session.plan.is_extra else (session, *others)
            self._recent = (*self.taking_commits(), session)
        self.changed.set()

    def remove(self, session: "StreamSession") -> None:
        with self._lock:
            self.current = tuple(other for other in self.current if other is not session)
            session.left_at = time.monotonic()
        self.changed.set()


class ClientContext(ServiceContext):
    """What the threads and streams of one client, or of one bridge to Kafka, share.

    Attributes:
        subscription_id: Known once the subscription has been found or created.
        is_paused: Whether the user has asked that no batch start.
        commit_wanted: Wakes the committer, to look at what has fallen due.
        cursor_doubts: Grows whenever the stored cursors may have moved unseen: at a reset, and when
            a lost commit may have been stored after all. No earlier work is committed late then.
        checks: Look for a deleted subscription, expired events and streams that keep being cut.
        classes_at_risk: By event type, the classes of its events that could misread Avro. None
            stands for the other event types. It is empty if there is no such class.
    """

    def __init__(self, settings: ClientSettings, connector: NakadiConnector) -> None:
        super().__init__(min(settings.commit_timeout * SHARE_BEFORE_WARNING, SLOW_CALL_SECS))
        self.settings = settings
        self.connector = connector
        self.subscription_id: SubscriptionId | None = None
        self.sessions = Sessions()
        self.counters = Counters()
        self.is_paused = False
        self.commit_wanted = threading.Event()
        self.commit_retry_policy = RetryPolicy(
            settings.auth_retry_secs, time.monotonic, proven=True
        )
        self.cursor_doubts = 0
        self.checks = Checks(self)
        self.classes_at_risk: dict[str | None, frozenset[Any]] = {}

    def note_classes(self, classes: Mapping[str | None, Collection[Any]]) -> None:
        """Learn as which classes each event type is read, before its events are."""
        at_risk = {name: frozenset(filter(may_misread, its)) for name, its in classes.items()}
        if any(at_risk.values()):
            known = self.classes_at_risk
            known |= {name: its.union(known.get(name, ())) for name, its in at_risk.items()}

    def activity(self) -> Activity:
        """One verdict for all streams: the main stream's phase, unless others are being read."""
        if self.is_paused and self.phase[0] is not State.STARTING:
            return State.PAUSED, None
        if any(session.plan.is_extra for session in self.sessions.current):
            return State.CONSUMING, None
        return self.phase

    def holds_back(self, session: "StreamSession | None") -> bool:
        """Whether a pause keeps the stream's batches from starting, or a new one from opening."""
        would_start = session is None or session.state.starts_batches
        return self.is_paused and would_start and not self.stop.requested

    def wait_while_paused(
        self, session: "StreamSession | None", sleep: Callable[[float], object]
    ) -> None:
        while self.holds_back(session):
            sleep(PAUSE_POLL_SECS)

    def fail_if_stopping(self, lost_commit: StreamGoneError | None) -> None:
        """Make a commit that is lost during a stop the client's failure.

        No new stream will make up for it, and a clean end promises that all work is committed.
        """
        if lost_commit is not None and self.stop.requested and self.failure is None:
            self.fail(lost_commit)
