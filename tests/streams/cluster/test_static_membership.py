from nakadipy.streams import StreamsBuilder
from tests.helpers.waiting import wait_until


def copying(sources, sink):
    builder = StreamsBuilder()
    for source in sources:
        builder.stream(source).to(sink)
    return builder


def test_an_instance_that_restarts_gets_its_tasks_back_without_a_rebalance(kafka, launch):
    source, sink = kafka.topic("in", 2), kafka.topic("out")
    static = {"static_membership": True, "kafka_consumer": {"session.timeout.ms": 120_000}}
    staying = launch(copying([source], sink), **static)
    leaving = launch(copying([source], sink), folder="kept", **static)
    wait_until(lambda: len(staying.metrics().active_tasks) == 1)
    rebalances = staying.metrics().rebalances
    assert leaving.close(40)
    launch(copying([source], sink), folder="kept", **static)
    for partition in (0, 1):
        kafka.send(source, [("k", partition)], partition=partition)
    assert sorted(kafka.await_records(sink, 2)) == [("k", 0), ("k", 1)]
    assert staying.metrics().rebalances == rebalances


def test_an_instance_that_comes_back_with_another_input_reads_it(kafka, launch):
    first, second, sink = (kafka.topic(name) for name in ("first", "second", "out"))
    assert launch(copying([first], sink), folder="kept", static_membership=True).close(40)
    kafka.send(second, [("k", 1)])
    launch(copying([first, second], sink), folder="kept", static_membership=True)
    assert kafka.await_records(sink, 1) == [("k", 1)]
