"""In an async test, an async handler runs on the test's own loop."""

import asyncio

import pytest

from nakadipy import AfterBatchAction, EventHandler, Handler, HandlerError, Router
from nakadipy.testing import AsyncHandlerDriver, NakadiFixture


def noting(loops):
    class Noting(EventHandler):
        def __init__(self):
            loops.append(asyncio.get_running_loop())

        async def on_start(self):
            loops.append(asyncio.get_running_loop())

        async def handle(self, event, info):
            await asyncio.sleep(event.get("sleep", 0))
            loops.append(asyncio.get_running_loop())
            event["n"]

        async def on_stop(self):
            loops.append(asyncio.get_running_loop())

    return Noting


@pytest.mark.parametrize("concurrent", [False, True])
def test_the_fixture_lends_the_loop(concurrent):
    async def test():
        with NakadiFixture() as nakadi:
            nakadi.publish("orders", [{"n": 1}])
            router = Router(noting(loops := []))
            metrics = await nakadi.drain_async(router, use_concurrent_worker=concurrent)
            assert (metrics.committed_events, set(loops)) == (1, {asyncio.get_running_loop()})
            nakadi.publish("orders", [{}])
            with pytest.raises(HandlerError, match="KeyError"):
                await nakadi.drain_async(router)

    asyncio.run(test())


def test_the_driver_lends_the_loop_and_lets_errors_through():
    async def test():
        async with AsyncHandlerDriver(noting(loops := [])) as driver:
            await driver.send([{"n": 1}], event_type="orders")
            with pytest.raises(KeyError):
                await driver.send([{}])
        assert (driver.committed, loops) == (1, [asyncio.get_running_loop()] * 5)

    asyncio.run(test())


def test_the_driver_calls_a_batch_handlers_hooks():
    class Holding(Handler):
        async def handle(self, events, info):
            self.info = info
            return AfterBatchAction.CONTINUE_NO_CHECKPOINT

        async def on_tick(self):
            await self.info.checkpoint_async()

    async def test():
        driver = AsyncHandlerDriver(Holding)
        with pytest.raises(RuntimeError, match="async with"):
            await driver.tick()
        async with driver:
            await driver.send([{}])
            await driver.tick()
            await driver.send([{}])
            await driver.end_stream()
        assert driver.committed == 1

    asyncio.run(test())


@pytest.mark.parametrize("tool", ["fixture", "driver"])
def test_a_handler_that_hangs_does_not_outlast_the_tests_timeout(tool):
    async def test():
        events = [{"n": 1, "sleep": 600}]
        with NakadiFixture() as nakadi, pytest.raises(TimeoutError):
            await asyncio.wait_for(run(nakadi, noting([]), events), 0.5)

    async def run(nakadi, handler, events):
        if tool == "fixture":
            nakadi.publish("orders", events)
            await nakadi.drain_async(handler)
        async with AsyncHandlerDriver(handler) as driver:
            await driver.send(events)

    asyncio.run(test())
