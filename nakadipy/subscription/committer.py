"""Sends the current stream's commits when they fall due, while handlers go on."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress

from nakadipy.errors import StreamGoneError
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.session import StreamSession


class Committer:
    def __init__(
        self, context: ClientContext, current_session: Callable[[], StreamSession | None]
    ) -> None:
        self._context = context
        self._current_session = current_session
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
        wanted = self._context.commit_wanted
        with self._context.failing_on_error():
            while True:
                wanted.clear()
                if self._closed:
                    return
                session = self._current_session()
                wait = session.commit_due_at - self._context.clock() if session else math.inf
                if session is None or wait > 0:
                    wanted.wait(None if wait == math.inf else wait)
                    continue
                with suppress(StreamGoneError):  # the session tells the loop what happened
                    session.flush()
