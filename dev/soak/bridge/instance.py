"""The example pipeline, rigged to send itself a signal: `python -m dev.soak.bridge.instance`.

SOAK_TRAP is `step,count,signal`: after the step's count-th time, it sends that signal.
"""

import functools
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from examples.pipeline.topology import build
from nakadipy.bridge.to_kafka import dispatcher
from nakadipy.bridge.to_kafka.cursor_log import CursorLog
from nakadipy.cli.logs import configure_logging
from nakadipy.cli.options import LogFormat, LogLevel
from nakadipy.kafka.writer import Writer
from nakadipy.streams import StreamsApp
from nakadipy.subscription.session import StreamSession

# In the protocol's order. Each names the call that completes it.
STEPS: dict[str, tuple[Any, str]] = {
    "received": (dispatcher, "pack"),
    "fenced": (Writer, "start"),
    "read": (CursorLog, "read"),
    "claimed": (StreamSession, "commit_once"),
    "sent": (Writer, "send_rows"),
    "cursor_sent": (CursorLog, "write"),
    "committing": (Writer, "_await_acknowledgements"),
    "committed": (Writer, "commit"),
    "acknowledged": (StreamSession, "acknowledge"),
}
_COMMIT_SECS = 0.002


def set_trap(step: str, count: int, name: str) -> None:
    owner, attribute = STEPS[step]
    original: Callable[..., object] = getattr(owner, attribute)
    calls = iter(range(1, 10**12))
    spring = functools.partial(os.kill, os.getpid(), signal.Signals[name])

    def rigged(*arguments: Any, **options: Any) -> object:
        result = original(*arguments, **options)
        is_the_bridges = threading.current_thread().name in ("nakadipy-writer", "nakadipy-worker")
        if is_the_bridges and next(calls) == count:
            if writers := [each for each in arguments if isinstance(each, Writer)]:
                writers[0].producer.flush(5)  # so that the broker has what was sent
            if step == "committing":  # while the request is under way
                threading.Timer(_COMMIT_SECS, spring).start()
            else:
                spring()
        return result

    setattr(owner, attribute, rigged)


def main() -> None:
    configure_logging(LogFormat.JSON, LogLevel.INFO)
    if trap := os.environ.get("SOAK_TRAP"):
        step, count, name = trap.split(",")
        set_trap(step, int(count), name)
    name = os.environ["NAKADION_APPLICATION_ID"]
    StreamsApp(name, build(f"{name}-airlines")).run()


if __name__ == "__main__":
    main()
