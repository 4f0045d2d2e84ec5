from contextlib import suppress
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel

from nakadipy import AfterBatchAction, EventDecodeError, HandlerError, StreamGoneError
from nakadipy.testing import HandlerDriver, NakadiFixture, call_handler
from tests.helpers.handlers import Recorder, Ticking

HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT


@dataclass
class Order:
    day: date


class Model(BaseModel):
    day: date


@pytest.mark.parametrize(
    "event", [{"day": "2026-03-01"}, b"{}", "{}", Order(date.min), Model(day=date.min)]
)
def test_a_single_event_is_not_taken_for_a_batch(event):
    with pytest.raises(TypeError, match=r"pass \[event\]"):
        call_handler(Recorder(), event)
    with NakadiFixture() as nakadi, pytest.raises(TypeError, match=r"pass \[event\]"):
        nakadi.publish("orders", event)


def test_events_reach_the_handler_as_they_would_from_nakadi():
    handler = Recorder(AfterBatchAction.STOP)
    events = [{"day": "2026-01-02"}, Order(date(2026, 1, 3)), b'{"day":"2026-01-04"}']
    assert call_handler(handler, events, event_class=Order, partition="3") is AfterBatchAction.STOP
    assert handler.batches == [[Order(date(2026, 1, day)) for day in (2, 3, 4)]]
    assert (handler.calls, handler.infos[0].cursor.partition) == (["start", "handle", "stop"], "3")


def test_an_async_handler_is_awaited():
    async def handle(events, info):
        await info.checkpoint_async()
        return HOLD

    with HandlerDriver(handle) as driver:
        assert (driver.send([{}]), driver.committed) == (HOLD, 1)


@pytest.mark.parametrize(
    ("reply", "event", "error"),
    [
        (KeyError("id"), {"day": "2026-01-02"}, KeyError),
        (None, {"day": "2026-01-02"}, HandlerError),
        (HOLD, {"day": 5}, EventDecodeError),
    ],
)
def test_failures_come_through_as_what_they_are(reply, event, error):
    with pytest.raises(error):
        call_handler(Recorder(reply), [event], event_class=Order)


@pytest.mark.parametrize(
    "reply", [AfterBatchAction.RECONNECT, AfterBatchAction.ABORT, ValueError()]
)
def test_a_batch_that_was_not_accepted_is_never_counted(reply):
    with HandlerDriver(Recorder(reply)) as driver:
        with suppress(ValueError):
            driver.send([{}, {}])
        driver.send([{}])
    assert driver.committed == 1


def test_it_counts_what_a_client_would_have_committed():
    handler = Ticking(HOLD, HOLD, AfterBatchAction.CONTINUE, HOLD)
    with HandlerDriver(handler) as driver:
        driver.send([{}, {}])
        driver.send([{}], partition="1")
        assert driver.committed == 0
        driver.send([{}])
        assert driver.committed == 3
        handler.infos[1].checkpoint()
        driver.send([{}])
        driver.tick()
        driver.end_stream()
        with pytest.raises(StreamGoneError):
            handler.infos[3].checkpoint()
        assert driver.committed == 4
    assert handler.calls[-3:] == ["tick", "stream_end", "stop"]
