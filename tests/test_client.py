import signal
import threading

import pytest

import nakadipy
from nakadipy import AfterBatchAction, NakadiClient, Settings, run_all
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import SUBSCRIPTION, line, stream
from tests.helpers.waiting import wait_until


@pytest.fixture
def settings(server):
    return Settings(nakadi_host=server.url, subscription_id=SUBSCRIPTION)


def test_from_env_does_not_connect_and_run_restores_the_signals(server, monkeypatch):
    monkeypatch.setenv("NAKADION_NAKADI_HOST", server.url)
    server.streams.answer(stream(line(1)))
    before = signal.getsignal(signal.SIGTERM)
    client = NakadiClient.from_env(
        Recorder(AfterBatchAction.STOP), nakadipy.FixedToken("t"), SUBSCRIPTION
    )
    assert (client.is_running, server.accepted) == (False, 0)
    client.run()
    assert server.committed == [("stream-1", "1")]
    assert signal.getsignal(signal.SIGTERM) == before
    with pytest.raises(RuntimeError, match="only once"):
        client.start()


def test_run_works_off_the_main_thread(server, settings):
    server.streams.answer(stream(line(1)))
    client = NakadiClient(Recorder(AfterBatchAction.STOP), settings=settings)
    thread = threading.Thread(target=client.run)
    thread.start()
    thread.join(20)
    assert server.committed == [("stream-1", "1")]


def test_a_with_block_starts_stops_and_joins(server, settings):
    server.streams.answer(stream(line(1, [{"n": 0}, {"n": 1}]), line(1, [])))
    with NakadiClient(handler_factory=Recorder, settings=settings) as client:
        wait_until(lambda: client.metrics().keep_alives)
        assert client.is_running
    assert not client.is_running
    assert client.metrics() == nakadipy.Metrics(
        events=2,
        batches=1,
        keep_alives=1,
        committed_events=2,
        commits={"committed": 1},
        disconnects={"stopping": 1},
    )


@pytest.mark.parametrize(("own_error", "raised"), [(None, nakadipy.AbortedError), (KeyError,) * 2])
def test_a_with_block_raises_the_clients_error_unless_it_has_its_own(
    server, settings, own_error, raised
):
    def block():
        with NakadiClient(Recorder(AfterBatchAction.ABORT), settings=settings) as client:
            wait_until(lambda: not client.is_running)
            if own_error:
                raise own_error

    server.streams.answer(stream(line(1)))
    with pytest.raises(raised):
        block()


def test_a_stop_before_the_start_connects_to_nothing(server, settings):
    client = NakadiClient(Recorder(), settings=settings)
    client.stop()
    client.run()
    assert server.accepted == 0


def test_a_subscription_is_created_once_and_found_again(nakadi):
    nakadi.create_event_type("orders")
    nakadi.publish("orders", [{"n": 1}, {"n": 2}])
    settings = Settings(
        nakadi_host=nakadi.url,
        owning_application="shop",
        event_types=["orders"],
        read_from="begin",
        max_uncommitted_events=1,
        stream_limit=1,
        stop_at_stream_end=True,
    )
    handlers = [Recorder(), Recorder()]
    clients = [NakadiClient(handler, settings=settings) for handler in handlers]
    for client in clients:
        client.run()
    assert [handler.seen for handler in handlers] == [[1], [2]]
    assert clients[0].subscription_id == clients[1].subscription_id is not None


def test_only_the_chosen_partitions_are_read(nakadi, start):
    nakadi.create_event_type("orders", partitions=3)
    for n in range(3):
        nakadi.publish("orders", [{"n": n}], partition=str(n))
    handler = Recorder(AfterBatchAction.STOP)
    where = {"nakadi_host": nakadi.url, "subscription_id": nakadi.subscribe("orders")}
    start(handler, partitions="orders:2", **where).join(20)
    assert handler.seen == [2]


@pytest.fixture
def two_clients(nakadi):
    def build(*handlers):
        for n, handler in enumerate(handlers):
            nakadi.create_event_type(f"type{n}")
            nakadi.publish(f"type{n}", [{"n": n}])
            yield NakadiClient(
                handler,
                settings=Settings(nakadi_host=nakadi.url),
                subscription_id=nakadi.subscribe(f"type{n}"),
            )

    return lambda *handlers: list(build(*handlers))


def test_one_subscription_may_finish_while_another_goes_on(two_clients):
    def outlast_the_first(info):
        wait_until(lambda: first.calls[-1:] == ["stop"] and not clients[0].is_running)
        return AfterBatchAction.STOP

    first, second = Recorder(AfterBatchAction.STOP), Recorder(outlast_the_first)
    clients = two_clients(first, second)
    run_all(*clients)
    assert (first.seen, second.seen) == ([0], [1])


def test_the_failure_of_one_subscription_stops_the_others(two_clients):
    clients = two_clients(Recorder(), Recorder(AfterBatchAction.ABORT))
    with pytest.raises(nakadipy.AbortedError):
        run_all(*clients)
    assert not any(client.is_running for client in clients)


class InMemory:
    """A connector that is its own stream."""

    stream_id = "s-1"

    def __init__(self):
        self.committed = []

    def read(self, subscription_id, parameters):
        return self

    def __iter__(self):
        return iter([line(1)[:9], line(1)[9:] + line(2)])

    def checkpoint(self, stream_id, subscription_id, cursors):
        self.committed += [cursor.offset for cursor in cursors]
        return [nakadipy.CommitResult(cursor) for cursor in cursors]

    def stream_info(self, subscription_id):
        return nakadipy.StreamInfo(())

    def close(self):
        pass

    interrupt = close


def test_a_connector_of_ones_own_needs_no_host():
    connector, handler = InMemory(), Recorder(AfterBatchAction.CONTINUE, AfterBatchAction.STOP)
    NakadiClient(handler, connector=connector, subscription_id=SUBSCRIPTION).run()
    assert (handler.seen, connector.committed) == ([1, 2], ["1", "2"])


def test_every_public_error_is_in_one_tree():
    errors = [getattr(nakadipy, name) for name in nakadipy.__all__ if name.endswith("Error")]
    assert len(errors) > 20
    assert all(issubclass(error, nakadipy.NakadiError) for error in errors)
