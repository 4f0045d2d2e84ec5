"""Running out of memory while decoding is no fault of the event."""

import sys
from dataclasses import dataclass

import pydantic
import pytest

from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, line, stream
from tests.helpers.waiting import failure_of


@dataclass
class GreedyClass:
    n: int

    def __post_init__(self):
        if self.n == 2:
            raise MemoryError


class GreedyModel(pydantic.BaseModel):
    n: int

    def model_post_init(self, _):
        if self.n == 2:
            raise MemoryError


@pytest.mark.parametrize("event_class", [GreedyClass, GreedyModel])
@pytest.mark.parametrize("on_error", ["skip", "dead_letter"])
def test_it_ends_the_client_and_sets_nothing_aside(server, start, event_class, on_error):
    server.streams.answer(stream(line(1), server.commits.reach(1), line(2), line(3)))
    letters = []
    sink = {"dead_letter_sink": letters.extend} if on_error == "dead_letter" else {}
    client = start(Recorder(), event_class=event_class, on_error=on_error, **sink)
    error = failure_of(client, MemoryError)
    assert "out of memory while decoding the batch at event type orders" in str(error)
    assert (server.committed, letters) == ([("stream-1", "1")], [])


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's limit on a process's data")
def test_a_process_that_really_runs_out_says_so(server, command, worker):
    command.write(
        "app.py",
        """
        import resource
        from pathlib import Path

        from nakadipy import AfterBatchAction

        def limit(events, info):
            used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_DATA, (used + 150 * 2**20,) * 2)
            return AfterBatchAction.CONTINUE
        """,
    )
    swelling = line(2, [{"n": [{}] * 4_000_000}])  # 12 MB, and twenty times that when decoded
    server.streams.answer(stream(line(1), server.commits.reach(1), swelling))
    where = {"nakadi_host": server.url, "subscription_id": SUBSCRIPTION, "lag_interval_secs": 0}
    process = command.run("run", "app:limit", on_error="skip", **where, **worker)
    assert (process.code, server.committed) == (1, [("stream-1", "1")])
    assert "out of memory while decoding" in process.logs[-1]["error"]
