"""Steps that depend on a service which is down, or on a database which must not miss a record."""

import pytest

from nakadipy import Retry
from nakadipy.streams import ProcessingError
from tests.helpers.kafka import numbered
from tests.helpers.waiting import failure_of, wait_until

BACKLOG = [(f"key-{number % 20}", number) for number in range(200)]
STEPS = {
    "map_values": lambda stream, call: stream.map_values(call),
    "concurrency": lambda stream, call: stream.foreach(call, concurrency=4),
    "async": lambda stream, call: stream.foreach(as_async(call), concurrency=4),
    "foreach_batch": lambda stream, call: stream.foreach_batch(
        lambda records: [call(record.value) for record in records]
    ),
}


def as_async(function):
    async def call(value):
        function(value)

    return call


class Service:
    """Refuses the number 100 until it is up."""

    def __init__(self, wait_secs=0.05):
        self.is_up, self.refusals, self.taken = False, 0, []
        self._wait_secs = wait_secs

    def __call__(self, number):
        if number == 100 and not self.is_up:
            self.refusals += 1
            raise Retry("the service is down", after=self._wait_secs)
        self.taken.append(number)


@pytest.fixture(params=STEPS)
def step(request):
    return STEPS[request.param]


@pytest.fixture
def calling(kafka, builder, step):
    """Builds a topology that copies a backlog and calls a service, and returns the copy's topic."""

    def build(service, records=BACKLOG, partitions=3):
        source, sink = kafka.topic("in", partitions), kafka.topic("out")
        kafka.send(source, records)
        builder.stream(source).to(sink)
        step(builder.stream(source), service)
        return sink

    return build


def await_retrying(app):
    wait_until(lambda: app.join(0) or app.health().state == "retrying", timeout=60)


def test_a_short_outage_shows_and_repeats_nothing_in_kafka(kafka, launch, builder, calling, logs):
    sink = calling(service := Service())
    app = launch(builder)
    await_retrying(app)
    wait_until(lambda: "the service is down" in (app.health().detail or ""))
    assert "the service is down" in logs.wait_for("will be retried")["reason"]
    service.is_up = True
    assert sorted(kafka.await_records(sink, 200)) == sorted(BACKLOG)
    assert set(service.taken) == set(range(200))
    wait_until(lambda: app.health().state == "consuming")


@pytest.mark.parametrize("step", [STEPS["foreach_batch"], STEPS["async"]], ids=["batch", "async"])
def test_an_outage_may_outlast_the_transaction_and_the_poll_interval(
    kafka, launch, builder, calling
):
    sink = calling(service := Service(wait_secs=0.5))
    consumer = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 200}
    app = launch(
        builder,
        kafka_producer={"transaction.timeout.ms": 2000},
        kafka_consumer=consumer | {"max.poll.interval.ms": 4000},
    )
    wait_until(lambda: app.join(0) or service.refusals > 12, timeout=60)
    assert app.health().live
    service.is_up = True
    assert sorted(kafka.await_records(sink, 200)) == sorted(BACKLOG)
    assert set(service.taken) == set(range(200))


def test_a_stop_ends_the_wait_and_the_next_instance_loses_nothing(kafka, launch, builder, calling):
    sink = calling(service := Service(wait_secs=3600))
    await_retrying(app := launch(builder))
    app.stop()
    assert app.join(30)
    assert 100 not in dict(map(reversed, kafka.read(sink)))
    service.is_up = True
    launch(builder)
    assert sorted(kafka.await_records(sink, 200)) == sorted(BACKLOG)
    assert set(service.taken) == set(range(200))


def test_a_waiting_instance_does_not_hold_up_a_rebalance(kafka, launch, builder, calling):
    sink = calling(service := Service(wait_secs=3600))
    await_retrying(first := launch(builder))
    service.is_up = True
    launch(builder)
    assert sorted(kafka.await_records(sink, 200)) == sorted(BACKLOG)
    assert set(service.taken) == set(range(200))
    assert first.metrics().lost_commits >= 1


def test_a_quota_that_outlasts_every_transaction_does_not_stop_all_progress(kafka, launch, builder):
    """Going back to the last commit must not spend each quota on the same records."""
    source, sink = kafka.topic("in"), kafka.topic("out")
    quota = [8]

    def call(number):
        if not quota[0] and not kafka.has_no_open_transaction(sink):
            raise Retry(after=0.2)
        quota[0] = (quota[0] or 8) - 1
        return number

    builder.stream(source).map_values(call).to(sink)
    kafka.send(source, numbered(9))
    app = launch(builder, kafka_producer={"transaction.timeout.ms": 2000})
    assert kafka.await_records(sink, 9) == numbered(9)
    assert not app.join(0)


def test_a_batch_that_outlasts_every_transaction_is_made_smaller(kafka, launch, builder):
    source, sink = kafka.topic("in"), kafka.topic("out")

    def write(records):
        if len(records) > 4:
            wait_until(lambda: kafka.has_no_open_transaction(sink), timeout=60, every=0.2)

    builder.stream(source).to(sink)
    builder.stream(source).foreach_batch(write)
    kafka.send(source, numbered(7))
    launch(builder, kafka_producer={"transaction.timeout.ms": 2000})
    assert kafka.await_records(sink, 7) == numbered(7)


def test_nothing_is_committed_if_the_last_batch_fails(kafka, launch, builder):
    def write(records):
        raise OSError("the disk is full")

    source, sink = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).to(sink)
    builder.stream(source).foreach_batch(write)
    kafka.send(source, numbered(10))
    assert "the disk is full" in str(failure_of(launch(builder, wait=False), ProcessingError))
    assert kafka.read(sink) == []
    assert kafka.committed(kafka.name, source) <= 0
