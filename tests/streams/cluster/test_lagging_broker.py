"""One broker of a cluster can be slow to hear that a topic has been created or deleted."""

from confluent_kafka import TopicCollection

from nakadipy.streams import StreamsAppSettings
from nakadipy.streams.cluster.reset import Reset
from tests.helpers.lagging import all_but_every, lag_behind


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
    lag_behind(monkeypatch, lambda number: number <= 6, knows={changelog: old})
    reset(kafka, builder, tmp_path)
    launch(builder)
    assert kafka.await_records(out, 1) == [("k", 1)]
