"""Failures of the producer, as an application meets them."""

import itertools
import os
from contextlib import closing

import pytest

from nakadipy.kafka.errors import KafkaError, ProducerStalledError, TransactionLostError
from nakadipy.kafka.readers import GroupReader
from nakadipy.kafka.writer import Writer
from tests.helpers.refusing import RefusingRelay
from tests.helpers.waiting import wait_until


def test_a_producer_that_is_lost_as_it_starts_is_replaced(kafka, launch, builder, monkeypatch):
    start, commit = Writer.start, Writer.commit
    starts, commits = iter([False, True, False]), iter([False])

    def failing(method, outcomes):
        def call(*arguments):
            if not next(outcomes, True):
                raise TransactionLostError("fenced")
            return method(*arguments)

        return call

    monkeypatch.setattr(Writer, "start", failing(start, starts))
    monkeypatch.setattr(Writer, "commit", failing(commit, commits))
    source, sink = kafka.topic("in"), kafka.topic("out")
    kafka.send(source, [("k", 1)])
    builder.stream(source).to(sink)
    launch(builder)
    assert kafka.await_records(sink, 1) == [("k", 1)]
    assert list(starts) == []


def test_an_instance_whose_producer_stalls_goes_back_without_leaving_its_group(
    kafka, launch, builder, monkeypatch
):
    commit, numbers, closed = Writer.commit, itertools.count(), []

    def stalling(*arguments):
        if next(numbers) in (0, 2, 3, 5):
            raise ProducerStalledError("no answer")
        return commit(*arguments)

    source, sink = kafka.topic("in", 3), kafka.topic("out")
    kafka.send(source, [(f"k{number % 10}", number) for number in range(20_000)])
    builder.stream(source).group_by_key().count().to_stream().to(sink)
    with monkeypatch.context() as patch:
        patch.setattr(Writer, "commit", stalling)
        patch.setattr(GroupReader, "close", lambda reader: closed.append(reader))
        app = launch(builder, commit_interval_ms=5)
        wait_until(lambda: app.join(0) or len(kafka.read(sink)) >= 20_000, 120, every=0.5)
    assert sorted(kafka.read(sink)) == [(f"k{k}", n) for k in range(10) for n in range(1, 2001)]
    assert app.metrics().lost_commits >= 4
    assert closed == []


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
@pytest.mark.parametrize("size", [20_000, 600_000], ids=["for the broker", "for the client"])
def test_an_entry_that_is_too_large_ends_it_with_the_name_of_its_changelog(
    kafka, launch, builder, guarantee, size
):
    kafka.send(source := kafka.topic("in"), [("k", 1)])
    builder.stream(source).map_values(lambda _: os.urandom(size).hex()).to_table(name="large")
    limit = {"max.message.bytes": 10_000}
    app = launch(builder, wait=False, kafka_topic=limit, processing_guarantee=guarantee)
    with pytest.raises(KafkaError, match=rf"{kafka.name}-large-changelog.*max\.message\.bytes"):
        app.join(30)


@pytest.mark.parametrize("guarantee", ["exactly_once", "at_least_once"])
def test_a_first_batch_that_kafka_refuses_for_the_moment_is_not_lost(
    kafka, launch, builder, guarantee
):
    source, sink = kafka.topic("in"), kafka.topic("out")
    kafka.send(source, sent := [("k", n) for n in range(10)])
    builder.stream(source).to(sink)
    with closing(RefusingRelay(kafka.address, sink)) as relay:
        app = launch(
            builder,
            kafka_bootstrap_servers=relay.address,
            kafka_producer={"batch.num.messages": 2},
            processing_guarantee=guarantee,
        )
        wait_until(lambda: sent[-1] in kafka.read(sink), timeout=60)
        assert app.close(40)
    assert relay.has_refused
    assert kafka.read(sink) == sent
