"""Sends background commits when they fall due, while the handler goes on."""

import math
import threading
import time
from contextlib import suppress
from operator import attrgetter

from nakadipy.errors import StreamGoneError
from nakadipy.subscription.context import ClientContext


class BackgroundCommitter:
    """The thread that commits for all of a client's streams, if the settings ask for one."""

    def __init__(self, context: ClientContext) -> None:
        self._context = context
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="nakadipy-committer", daemon=True)

    def start(self) -> None:
        if self._context.settings.commits_in_background:
            self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._context.commit_wanted.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        context = self._context
        with context.failing_on_error():
            while True:
                context.commit_wanted.clear()
                if self._closed:
                    return
                sessions = context.sessions.taking_commits()
                session = min(sessions, key=attrgetter("commit_due_at"), default=None)
                wait = session.commit_due_at - time.monotonic() if session else math.inf
                if session is None or wait > 0:
                    context.commit_wanted.wait(None if wait == math.inf else wait)
                    continue
                with suppress(StreamGoneError):  # the session has ended its stream for that
                    session.flush(only_due=True)
