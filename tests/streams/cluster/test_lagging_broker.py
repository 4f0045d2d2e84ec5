"""One broker of a cluster can be slow to hear that a topic has been created or deleted."""

from contextlib import closing

import pytest
from confluent_kafka import TopicCollection

from nakadipy.streams import StreamsAppSettings, TopicError
from nakadipy.streams.cluster.reset import Reset
from nakadipy.streams.cluster.topics import Topics
from tests.helpers.lagging import LaggingCoordinator, all_but_every, lag_behind


def reset(kafka, builder, state_dir, to=None):
    settings = StreamsAppSettings(kafka_bootstrap_servers=kafka.address, state_dir=state_dir)
    command = Reset(kafka.name, builder.build().plan(), settings)
    command.carry_out(command.plan(to))


def test_new_inputs_changelogs_and_outputs_are_waited_for(kafka, launch, builder, monkeypatch):
    source, out = kafka.topic("in"), f"{kafka.name}-out"
    kafka.send(source, [("k", 1)])
    builder.stream(source).group_by_key().count(name="counts").to_stream().to(out)
    lag_behind(monkeypatch, all_but_every(16))
    launch(builder)
    assert kafka.await_records(out, 1) == [("k", 1)]


def test_the_start_that_a_reset_has_chosen_is_not_missed(
    kafka, launch, builder, monkeypatch, tmp_path
):
    source, out = kafka.topic("in"), kafka.topic("out")
    builder.stream(source).to(out)
    kafka.send(source, [("k", "skipped")])
    reset(kafka, builder, tmp_path, to="latest")
    kafka.send(source, [("k", "read")])
    lag_behind(monkeypatch, all_but_every(4))
    launch(builder)
    assert kafka.await_records(out, 1) == [("k", "read")]


def test_a_start_after_a_reset_is_not_shown_the_deleted_changelog(
    kafka, launch, builder, monkeypatch, tmp_path
):
    source, out = kafka.topic("in"), kafka.topic("out")
    changelog = kafka.topic("counts-changelog", 2, {"cleanup.policy": "compact"})
    old = kafka.admin.describe_topics(TopicCollection([changelog]))[changelog].result()
    kafka.send(source, [("k", 1)])
    builder.stream(source).group_by_key().count(name="counts").to_stream().to(out)
    # The reset misses the lagging broker for a while, before that answers again.
    lag_behind(
        monkeypatch, lambda number: number <= 3 or 25 <= number <= 30, knows={changelog: old}
    )
    reset(kafka, builder, tmp_path)
    launch(builder)
    assert kafka.await_records(out, 1) == [("k", 1)]


def test_a_start_that_is_shown_a_deleted_changelog_ends_instead_of_waiting(
    kafka, launch, builder, monkeypatch
):
    builder.stream(kafka.topic("in")).group_by_key().count(name="counts")
    prepare = Topics.prepare

    def prepare_then_delete(topics, admin):
        prepare(topics, admin)
        kafka.delete(f"{kafka.name}-counts-changelog")

    monkeypatch.setattr(Topics, "prepare", prepare_then_delete)
    with pytest.raises(TopicError, match="-counts-changelog' was deleted"):
        launch(builder)


def test_an_input_that_the_group_leaves_out_is_read_after_all(
    kafka, launch, builder, logs, monkeypatch
):
    monkeypatch.setattr("nakadipy.streams.cluster.housekeeping._ROUND_SECS", 1)
    first, second, out = kafka.topic("first"), kafka.topic("second", 2), kafka.topic("out")
    for number, source in enumerate((first, second)):
        kafka.send(source, [("k", number)])
        builder.stream(source).to(out)
    with closing(LaggingCoordinator(kafka.address, second)) as relay:
        app = launch(builder, kafka_bootstrap_servers=relay.address)
        # The first check is told of no such topic either.
        lag_behind(monkeypatch, lambda number: number <= 12)
        assert kafka.await_records(out, 2) == [("k", 0), ("k", 1)]
        assert app.close(40)
    assert [line["topics"] for line in logs.saying("left partitions unassigned")] == [[second]]
