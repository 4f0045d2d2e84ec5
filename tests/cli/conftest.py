import os
import pty
import threading
from contextlib import suppress

import pytest


@pytest.fixture(autouse=True)
def _app(command):
    command.write(
        "app.py",
        """
        import time
        from dataclasses import dataclass
        from pathlib import Path

        import structlog
        from nakadipy import AfterBatchAction as Action, Handler

        def show(events, info):
            for event in events:
                print(event["n"])
            return Action.CONTINUE

        def stop(events, info):
            return Action.STOP

        def abort(events, info):
            return Action.ABORT

        def fail(events, info):
            structlog.get_logger().info("got " + events[0]["text"], text=events[0]["text"])
            raise ValueError(events[0]["text"])

        def gated(events, info):
            print("handling", events[0]["n"])
            while not Path("go").exists():
                time.sleep(0.01)
            return Action.CONTINUE

        @dataclass
        class Numbered:
            n: int

        class Typed(Handler[Numbered]):
            def handle(self, events, info):
                return Action.CONTINUE

        class Holding(Handler):
            def handle(self, events, info):
                self.info = info
                return Action.CONTINUE_NO_CHECKPOINT

        class CommittingAtStop(Holding):
            def on_stop(self):
                self.info.checkpoint()
        """,
    )


@pytest.fixture
def on_terminal(command):
    """Runs the command with a terminal as standard error; gives the process and what it showed."""

    def run(*arguments, **settings):
        ours, theirs = pty.openpty()
        shown = []

        def watch():
            with suppress(OSError):
                shown.extend(iter(lambda: os.read(ours, 65536), b""))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            process = command.run(*arguments, terminal=theirs, env={"TERM": "xterm"}, **settings)
        finally:
            os.close(theirs)
            watcher.join()
            os.close(ours)
        return process, b"".join(shown).decode()

    return run
