"""A timeout that follows how long a call really takes."""

_DECAY = 0.9


class AdaptiveTimeout:
    """Short while calls are quick, so that one that hangs is soon given up.

    A fixed short timeout would fail every call on a slow link, or under a quota, for ever.

    Attributes:
        secs: The time to allow the next call.
    """

    def __init__(self, *, least_secs: float, first_secs: float) -> None:
        self.secs = first_secs
        self._least_secs = least_secs

    def note(self, took_secs: float) -> None:
        """Take in how long a call has run, whether it was answered or given up."""
        self.secs = max(self._least_secs, 2 * took_secs, _DECAY * self.secs)
