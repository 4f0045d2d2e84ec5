"""The client, the test driver and a replay commit the same batches, whatever the handler does."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest
import structlog

from nakadipy import AfterBatchAction, Cursor, DeadLetter, HandlerError
from nakadipy.handlers.replay import Replay
from nakadipy.handlers.sources import handler_source
from nakadipy.testing import HandlerDriver
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import cursor, line, stream
from tests.helpers.waiting import failure_of

HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT
FAILURES = [ValueError(), AfterBatchAction.ABORT, None]


class FlushingAtTheEnd(Recorder):
    """Commits its first batch in the one hook that is named."""

    def __init__(self, hook, *replies):
        super().__init__(*replies)
        setattr(self, hook, lambda: self.infos[0].checkpoint())


@pytest.fixture
def worker(both_workers):
    return both_workers


@pytest.mark.parametrize("hook", ["on_stream_end", "on_stop"])
@pytest.mark.parametrize("failure", FAILURES)
def test_a_client_that_has_failed_refuses_a_checkpoint(server, start, logs, hook, failure):
    server.streams.answer(stream(line(1), line(2)))
    handler = FlushingAtTheEnd(hook, HOLD, failure)
    failure_of(start(handler, handler_max_attempts=1), HandlerError)
    assert (server.committed, len(logs.saying(f"{hook} could not commit"))) == ([], 1)


@pytest.mark.parametrize("hook", ["on_stream_end", "on_stop"])
@pytest.mark.parametrize("failure", FAILURES)
def test_so_does_the_driver(hook, failure):
    with HandlerDriver(FlushingAtTheEnd(hook, HOLD, failure)) as driver:
        driver.send([{}])
        with suppress(ValueError, HandlerError):
            driver.send([{}])
        if hook == "on_stream_end":
            driver.end_stream()
    assert driver.committed == 0


def test_so_does_the_driver_after_a_hook_has_failed():
    handler = FlushingAtTheEnd("on_stop", HOLD)
    handler.on_tick = lambda: 1 / 0
    with HandlerDriver(handler) as driver:
        driver.send([{}])
        with pytest.raises(ZeroDivisionError):
            driver.tick()
    assert driver.committed == 0


def replayed(handler, count):
    """How many letters were handled, and the events of those that were kept."""
    letters = [
        DeadLetter(
            raw=b'{"n":%d}' % n,
            cursor=Cursor(**cursor(n)),
            index=0,
            subscription_id="s",
            failed_at=datetime.now(UTC),
            error="no",
            error_kind="ValueError",
        )
        for n in range(count)
    ]
    kept = []
    replay = Replay(handler_source(handler), kept.extend, structlog.get_logger())
    with suppress(HandlerError):
        replay.run(letters, go_on=lambda: True)
    return replay.handled, sorted(letter.cursor.offset for letter in kept)


def test_a_replay_keeps_what_was_held_when_the_handler_aborts():
    assert replayed(FlushingAtTheEnd("on_stop", HOLD, AfterBatchAction.ABORT), 2) == (0, ["0"])


def test_in_a_replay_reconnect_ends_the_stream_so_no_later_commit_covers_what_was_held():
    handler = Recorder(HOLD, AfterBatchAction.RECONNECT)
    assert replayed(handler, 3) == (1, ["0", "1"])
    assert handler.calls == ["start", "handle", "handle", "stream_end", "handle", "stop"]


def test_a_replay_goes_on_past_a_failure_as_a_client_does_that_sets_events_aside():
    assert replayed(FlushingAtTheEnd("on_stop", HOLD, ValueError(), HOLD), 3) == (1, ["1", "2"])
