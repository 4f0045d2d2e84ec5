import asyncio
import contextvars
import threading
import time
from datetime import timedelta

import pytest

from nakadipy import (
    AfterBatchAction,
    EventTypeDefinition,
    HttpConnector,
    Publisher,
    PublishError,
    Settings,
)
from tests.helpers.scripted import hang, line, problem, reply, stream
from tests.helpers.waiting import wait_until

ORDERS = EventTypeDefinition(name="orders")


@pytest.fixture
def connector(server):
    with HttpConnector(Settings(nakadi_host=server.url)) as connector:
        yield connector


def publishing_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("publish-async")]


async def requested(server, count=1):
    await asyncio.to_thread(wait_until, lambda: len(server.others.requests) >= count)


@pytest.mark.slow
def test_a_thousand_callers_share_a_few_threads_which_end_with_the_block(nakadi, monkeypatch):
    nakadi.create_event_type("orders")
    monkeypatch.setenv("NAKADION_NAKADI_HOST", nakadi.url)

    async def main():
        async with Publisher("orders") as publisher:
            calls = (publisher.publish_async([{"n": n}]) for n in range(1000))
            assert await asyncio.gather(*calls) == [1] * 1000
            assert len(publishing_threads()) <= 16

    asyncio.run(main())
    wait_until(lambda: not publishing_threads())


@pytest.mark.parametrize("answer", [hang, problem(503)])
def test_an_outage_blocks_neither_the_loop_nor_its_executor_and_cancelling_ends_it(
    server, connector, answer
):
    server.others.answer(then=answer)

    async def main():
        async with Publisher(ORDERS, connector, max_batch_events=1) as publisher:
            calls = [
                asyncio.create_task(publisher.publish_async([{"n": n}, {"n": -1}]))
                for n in range(40)
            ]
            await requested(server, 16)
            for call in calls:
                call.cancel()
            await asyncio.wait(calls)
            assert all(call.cancelled() for call in calls)

    asyncio.run(main())
    wait_until(lambda: not publishing_threads())
    assert {request.body[0]["n"] for request in server.others.requests} <= set(range(16))


@pytest.mark.slow
def test_waiting_for_a_thread_counts_towards_the_time_for_retries(server, connector):
    server.others.answer(then=problem(503))

    async def main():
        async with Publisher(ORDERS, connector, retry_for=timedelta(seconds=2)) as publisher:
            calls = (publisher.publish_async([{}]) for _ in range(160))
            return await asyncio.gather(*calls, return_exceptions=True)

    began = time.monotonic()
    assert {type(outcome) for outcome in asyncio.run(main())} == {PublishError}
    assert time.monotonic() - began < 8


def test_the_callers_context_is_seen_and_rejections_are_reported_on_its_loop(server, connector):
    server.others.answer(then=reply(200))
    tenant = contextvars.ContextVar("tenant")
    rejected = []

    def events():
        yield from ({"tenant": tenant.get()}, 5)

    async def report(rejection):
        rejected.append((rejection.index, threading.current_thread()))

    async def main():
        tenant.set("ada")
        async with Publisher(ORDERS, connector) as publisher:
            return await publisher.publish_async(events(), report)

    assert asyncio.run(main()) == 1
    assert server.others.requests[0].body[0]["tenant"] == "ada"
    assert rejected == [(1, threading.current_thread())]


def test_an_async_handlers_follow_ups_differ_unless_one_repeats_a_cancelled_call(
    server, connector, start
):
    server.others.answer(hang, then=reply(200))
    server.streams.answer(stream(line(0, [{"metadata": {"eid": "cause"}}])))

    async def handle(events, info):
        async with Publisher(ORDERS, connector) as publisher:
            stuck = asyncio.create_task(publisher.publish_async([{}], caused_by=events[0]))
            await requested(server)
            stuck.cancel()
            await asyncio.wait([stuck])
            calls = (publisher.publish_async([{}], caused_by=events[0]) for _ in range(3))
            await asyncio.gather(*calls)
        return AfterBatchAction.STOP

    assert start(handle).join(20)
    cancelled, *stored = (request.body[0]["metadata"]["eid"] for request in server.others.requests)
    assert len(set(stored)) == 3
    assert cancelled in stored
