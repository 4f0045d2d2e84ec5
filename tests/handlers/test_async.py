import asyncio
import threading

import pytest

from nakadipy import AfterBatchAction, Handler, HandlerError, NakadiClient, Settings
from tests.helpers.scripted import SUBSCRIPTION, cut, line, stream
from tests.helpers.waiting import failure_of, wait_until

CONTINUE = AfterBatchAction.CONTINUE


@pytest.fixture
def worker(both_workers):
    return both_workers


@pytest.fixture
def client_of(server, worker):
    settings = Settings(nakadi_host=server.url, subscription_id=SUBSCRIPTION, **worker)
    return lambda handler: NakadiClient(handler, settings=settings)


def test_all_of_an_async_handler_runs_on_one_loop_that_ends_with_the_client(server, start):
    calls, loops = [], set()

    class Async(Handler):
        def __init__(self):
            self.note("create")

        def note(self, name):
            calls.append(name)
            loops.add(asyncio.get_running_loop())

        async def on_start(self):
            self.note("start")
            self.left_behind = asyncio.create_task(asyncio.Event().wait())

        async def handle(self, events, info):
            await info.checkpoint_async()
            self.note("handle")
            return AfterBatchAction.CONTINUE_NO_CHECKPOINT

        def on_stream_end(self):
            self.note("stream_end")

        async def on_stop(self):
            self.note("stop")

    server.streams.answer(stream(line(1), cut), stream(line(2)))
    client = start(Async)
    server.commits.wait_for(2)
    client.stop()
    client.join(20)
    assert calls == ["create", "start", "handle", "stream_end", "handle", "stop"]
    assert [loop.is_closed() for loop in loops] == [True]


def test_partitions_overlap_on_the_loop(server, start):
    together = asyncio.Barrier(3)

    async def handle(events, info):
        await together.wait()
        return CONTINUE

    server.streams.answer(stream(*(line(n, partition=str(n)) for n in range(3))))
    client = start(handle, use_concurrent_worker=True)
    wait_until(lambda: client.metrics().committed_events == 3)


def test_a_plain_function_may_return_a_coroutine_and_a_sink_may_be_async(server, start):
    letters = []

    async def refuse_the_first(events):
        await asyncio.sleep(0)
        assert events != [{"n": 1}]
        return CONTINUE

    async def sink(new):
        await asyncio.sleep(0.1)
        letters.append((new[0].raw, server.committed))

    server.streams.answer(stream(line(1), line(2)))
    policy = {"on_error": "dead_letter", "dead_letter_sink": sink, "handler_max_attempts": 1}
    start(lambda events, info: refuse_the_first(events), **policy)
    server.wait_for_commit(2)
    assert letters == [(b'{"n":1}', [])]


@pytest.mark.parametrize("error", [SystemExit(), asyncio.CancelledError()])
def test_an_exit_or_a_cancellation_ends_the_client_and_skips_nothing(server, start, error):
    async def handle(events, info):
        raise error

    server.streams.answer(stream(line(1)))
    failure = failure_of(start(handle, on_error="skip"), HandlerError)
    assert (failure.__cause__, server.committed) == (error, [])


def test_a_service_lends_its_loop_and_is_never_blocked(server, client_of):
    server.streams.answer(stream(line(1)))

    async def service():
        began, release = asyncio.Event(), asyncio.Event()

        async def handle(events, info):
            began.set()
            await release.wait()
            return CONTINUE

        async with client_of(handle) as client:
            await began.wait()
            assert await client.join_async(0.01) is False
            with pytest.raises(RuntimeError, match="join_async"):
                client.join()
            asyncio.get_running_loop().call_later(0.05, release.set)  # while it is stopping
        return client.is_running

    assert asyncio.run(service()) is False
    assert server.committed == [("stream-1", "1")]


def test_cancelling_run_async_is_a_clean_stop_also_for_a_plain_handler(server, client_of):
    server.streams.answer(stream(line(1)))
    began, release = threading.Event(), threading.Event()
    client = client_of(lambda events, info: began.set() or (release.wait(20) and CONTINUE))

    async def service():
        task = asyncio.create_task(client.run_async())
        await asyncio.to_thread(began.wait, 20)
        task.cancel()
        asyncio.get_running_loop().call_later(0.05, release.set)
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(service())
    assert (client.is_running, server.committed) == (False, [("stream-1", "1")])


def test_run_async_raises_what_ended_the_client(server, client_of):
    server.streams.answer(stream(line(1)))
    with pytest.raises(HandlerError, match="returned None"):
        asyncio.run(client_of(lambda events, info: None).run_async())


def test_a_loop_that_is_closed_under_the_client_ends_it(server, client_of):
    closed = threading.Event()
    server.streams.answer(stream(lambda _: closed.wait(20), line(1)))

    async def handle(events, info):
        return CONTINUE

    client = asyncio.run(client_of(handle).__aenter__())
    closed.set()
    assert "the event loop is shutting down" in str(failure_of(client, HandlerError))
    assert server.committed == []
