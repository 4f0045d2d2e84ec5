import os
import pty
import subprocess
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from nakadipy.connector import HttpConnector
from nakadipy.settings import ConnectorSettings
from tests.helpers.command import EXECUTABLE
from tests.helpers.waiting import wait_until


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


@pytest.fixture
def shell(command):
    """Starts a pipeline, whose exit code is that of its last failing part."""

    def start(line, **settings):
        path = os.pathsep.join((str(Path(EXECUTABLE).parent), os.environ["PATH"]))
        arguments = ("-o", "pipefail", "-c", line)
        return command.start(*arguments, program="bash", env={"PATH": path}, **settings)

    return start


class Screen:
    """A command that has a terminal for input, output and errors."""

    def __init__(self, arguments, settings):
        self._ours, theirs = pty.openpty()
        variables = {f"NAKADION_{name.upper()}": value for name, value in settings.items()}
        self.popen = subprocess.Popen(
            [EXECUTABLE, *arguments],
            env=os.environ | variables | {"TERM": "xterm", "COLUMNS": "120"},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
        )
        os.close(theirs)
        self._shown = b""
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()

    def _watch(self):
        with suppress(OSError):
            while piece := os.read(self._ours, 65536):
                self._shown += piece

    @property
    def text(self):
        return self._shown.decode(errors="replace")

    def wait_for(self, text):
        wait_until(lambda: text in self.text)

    def type(self, text):
        os.write(self._ours, text.encode())

    @property
    def code(self):
        self._watcher.join(30)
        return self.popen.wait(30)

    def close(self):
        self.popen.kill()
        self.popen.wait()
        self._watcher.join()
        os.close(self._ours)


@pytest.fixture
def screen():
    with ExitStack() as stack:
        yield lambda *arguments, **given: stack.enter_context(closing(Screen(arguments, given)))


@pytest.fixture
def admin(nakadi):
    with HttpConnector(ConnectorSettings(nakadi_host=nakadi.url)) as connector:
        yield connector
