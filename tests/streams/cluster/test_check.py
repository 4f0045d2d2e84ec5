"""The check of a topology agrees with what its start then does, and changes nothing in Kafka."""

import operator
from dataclasses import dataclass

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from nakadipy.bridge import NakadiSource
from nakadipy.streams import (
    AppState,
    StateError,
    StreamsAppSettings,
    StreamsBuilder,
    TopicError,
    Tumbling,
)
from nakadipy.streams.cluster import local_instance
from nakadipy.streams.cluster.check import check
from tests.helpers.streams import ms
from tests.helpers.waiting import wait_until
from tests.streams.cluster.test_deploys import grow
from tests.streams.cluster.test_new_versions import as_the_first_release_left_it


class Deployment:
    """An application with one input, and the versions of its program."""

    def __init__(self, kafka, launch):
        self.kafka, self.launch = kafka, launch
        self.source, self.out = kafka.topic("in"), kafka.topic("out")

    def program(
        self, *, filters=False, joins=False, counts=False, name="sums", serde="long", window_ms=10
    ):
        builder = StreamsBuilder()
        stream = builder.stream(self.source)
        if filters:
            stream = stream.filter(lambda number: number > 0)
        if joins:
            prices = builder.table(f"{self.kafka.name}-prices", name="table")
            stream = stream.left_join(prices, lambda number, _: number)
        grouped = stream.group_by_key()
        sums = grouped.reduce(operator.add, name=name, value_serde=serde)
        sums.to_stream().to(self.out, value_serde="json")
        grouped.windowed_by(Tumbling(ms(window_ms), grace=ms(0))).count(name="recent")
        if counts:
            grouped.count(name="counts")
        return builder.build()

    def run(self, topology, *records, **settings):
        """Starts an instance, and returns it once it has dealt with these records."""
        expected = len(self.kafka.messages(self.out)) + len(records)
        self.kafka.send(self.source, records, partition=0)
        app = self.launch(topology, **settings)
        self.kafka.await_records(self.out, expected)
        return app

    def check(self, topology, records=1000, **settings):
        chosen = StreamsAppSettings(kafka_bootstrap_servers=self.kafka.address, **settings)
        return check(self.kafka.name, topology.plan(), chosen, records)

    def verdicts(self, report):
        """The verdicts other than "kept", by names without the application's id."""
        prefix = f"{self.kafka.name}-"
        found = (it for it in report.findings if it.verdict != "kept")
        return {it.name.removeprefix(prefix): it.verdict for it in found}

    def refusal(self, topology, kind=StateError, **settings):
        with pytest.raises(kind) as caught:
            self.launch(topology, wait=False, **settings).join(60)
        return str(caught.value)

    def in_kafka(self):
        """The application's topics with their ends, its offsets, and the groups named like it."""
        kafka, name = self.kafka, self.kafka.name
        topics = [it for it in kafka.admin.list_topics(timeout=20).topics if it.startswith(name)]
        asked = kafka.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(name)])
        offsets = {
            (it.topic, it.offset, it.metadata) for it in asked[name].result().topic_partitions
        }
        groups = {it.group_id for it in kafka.admin.list_consumer_groups().result().valid}
        return {it: kafka.end(it) for it in topics}, offsets, {it for it in groups if name in it}


@pytest.fixture
def deployment(kafka, launch):
    return Deployment(kafka, launch)


def reasons(report):
    return [it.detail for it in report.findings if it.verdict == "refused"]


def test_windows_in_another_zone_are_refused_by_the_check_and_the_start(deployment):
    def program(zone):
        builder = StreamsBuilder()
        days = Tumbling("day", grace=ms(0), zone=zone)
        counts = builder.stream(deployment.source).group_by_key().windowed_by(days).count(name="n")
        counts.to_stream().select_key(lambda day, _: day.key).to(deployment.out)
        return builder.build()

    assert deployment.run(program("Europe/Berlin"), ("k", 1)).close(40)
    assert deployment.verdicts(deployment.check(program("Europe/Berlin"))) == {}
    (reason,) = reasons(deployment.check(program("Europe/London")))
    assert "another offset or zone" in reason
    assert reason in deployment.refusal(program("Europe/London"))


def in_cents(topology):
    return topology.migrate("sums", lambda euros: 100 * euros, version=1, value_serde="long")


def test_an_application_that_was_never_deployed_starts_empty_and_nothing_is_made(deployment):
    before = deployment.in_kafka()
    report = deployment.check(deployment.program())
    assert deployment.verdicts(report) == dict.fromkeys(["in", "sums", "recent"], "starts empty")
    assert (report.deploy, deployment.in_kafka()) == ("nothing runs", before)


def test_the_same_topology_and_an_added_filter_can_run_beside_the_deployed_one(deployment):
    old, filtering = (
        deployment.run(deployment.program(), ("k", 1)),
        deployment.program(filters=True),
    )
    for topology in (deployment.program(), filtering):
        report = deployment.check(topology)
        assert (report.deploy, deployment.verdicts(report)) == ("rolling", {})
    assert (old.metrics().rebalances, old.metrics().lost_commits) == (1, 0)
    deployment.run(filtering, ("k", 2))
    assert old.close(40)
    deployment.kafka.send(deployment.source, [("k", 4)])
    assert deployment.kafka.await_records(deployment.out, 3)[-1] == ("k", 7)


def test_other_inputs_stores_or_migrations_wait_for_the_deployed_version(deployment, kafka):
    kafka.topic("prices")
    program = deployment.program
    changes = [
        (program(joins=True), dict.fromkeys(["prices", "table"], "starts empty"), 2),
        (program(), dict.fromkeys(["prices", "table"], "left behind"), 3),
        (program(counts=True), {"counts": "starts empty"}, 4),
        (in_cents(program(counts=True, serde="double")), {"sums": "migrated"}, 401),
        (program(counts=True, name="new"), {"new": "starts empty", "sums": "left behind"}, 1),
    ]
    old = deployment.run(program(), ("k", 1))
    for done, (topology, verdicts, total) in enumerate(changes, 1):
        report = deployment.check(topology)
        # The offsets of the topic that is no longer read stay until they expire.
        stale = dict.fromkeys(["prices", "table"], "left behind") if done > 2 else {}
        assert (report.deploy, deployment.verdicts(report)) == ("stop first", stale | verdicts)
        new = deployment.launch(topology, wait=False)
        why = report.reason.partition(". ")[0]
        wait_until(lambda app=new, why=why: why in (app.health().detail or ""), 60)
        assert old.state is AppState.RUNNING
        assert old.close(40)
        kafka.send(deployment.source, [("k", 1)])
        assert kafka.await_records(deployment.out, done + 1)[-1] == ("k", total)
        old = new


def test_a_refusal_has_the_words_of_the_start(deployment):
    program = deployment.program
    assert deployment.run(program(), ("k", 1)).close(40)
    failing = program().migrate("sums", lambda euros: euros / 0, version=1)
    changes = [
        (program(window_ms=20), "recent", {}),
        (program(serde="double"), "sums", {}),
        (failing, "sums", {}),
        (in_cents(program()), "sums", {"processing_guarantee": "at_least_once"}),
    ]
    before = deployment.in_kafka()
    reports = [deployment.check(topology, **settings) for topology, _, settings in changes]
    both = deployment.check(program(window_ms=20, serde="double"))
    assert deployment.in_kafka() == before
    assert deployment.verdicts(both) == {"recent": "refused", "sums": "refused"}
    for report, (topology, store, settings) in zip(reports, changes, strict=True):
        assert (report.deploy, deployment.verdicts(report)) == ("refused", {store: "refused"})
        assert reasons(report) == [deployment.refusal(topology, **settings)]


def test_changed_fields_are_tried_on_the_entries_and_it_says_if_not_on_all(deployment):
    @dataclass
    class Row:
        name: str

    @dataclass
    class Wider:
        name: str
        city: str = "unknown"

    @dataclass
    class Renamed:
        title: str

    def program(kind):
        builder = StreamsBuilder()
        rows = builder.table(deployment.source, name="rows", value_serde=kind)
        rows.to_stream().to(deployment.out)
        return builder.build()

    assert deployment.run(program(Row), *((str(n), {"name": "Ada"}) for n in range(20))).close(40)
    assert deployment.verdicts(deployment.check(program(Wider), 10)) == {"rows": "not checked"}
    assert deployment.verdicts(deployment.check(program(Wider))) == {}
    assert reasons(deployment.check(program(Renamed))) == [deployment.refusal(program(Renamed))]
    assert deployment.run(program(Wider), ("k", {"name": "Bo"})).state is AppState.RUNNING


def test_a_second_aggregate_of_a_table_is_refused_and_an_abandoned_topic_is_counted(
    deployment, kafka
):
    def program(*aggregates):
        builder = StreamsBuilder()
        rows = builder.table(deployment.source, name="rows")
        grouped = rows.group_by(lambda number: ("all", number), name="all") if aggregates else None
        for name in aggregates:
            grouped.count(name=name).to_stream().to(deployment.out)
        return builder.build()

    assert deployment.run(program("first"), ("k", 1)).close(40)
    report = deployment.check(program("first", "second"))
    assert deployment.verdicts(report) == {"second": "refused"}
    assert reasons(report) == [deployment.refusal(program("first", "second"))]

    def abandoned():
        (topic,) = [it for it in deployment.check(program()).findings if it.kind == "topic"]
        return topic.name, topic.verdict, topic.detail

    name = f"{kafka.name}-all-repartition"
    assert abandoned() == (name, "left behind", "all of its records have been processed")
    kafka.send(name, [("all", 1)] * 3)
    assert "would be lost: 3." in abandoned()[2]


def test_more_partitions_are_taken_without_state_and_refused_with_it(deployment, kafka, builder):
    assert deployment.run(deployment.program(), ("k", 1)).close(40)
    grow(kafka, deployment.source)
    report = deployment.check(deployment.program())
    assert deployment.verdicts(report) == {"recent": "refused", "sums": "refused"}
    assert deployment.refusal(deployment.program(), TopicError) in reasons(report)
    builder.stream(deployment.source).to(deployment.out)
    report = deployment.check(stateless := builder.build())
    assert (report.deploy, report.findings[0].verdict) == ("nothing runs", "kept")
    assert deployment.launch(stateless).metrics().active_tasks == ("0_0", "0_1")


def test_a_new_nakadi_source_does_not_keep_the_other_tasks_from_being_checked(deployment):
    assert deployment.run(deployment.program(), ("k", 1)).close(40)
    builder = StreamsBuilder()
    builder.stream(NakadiSource("orders")).group_by_key().count(name="orders-seen")
    builder.stream(deployment.source).group_by_key().reduce(max, name="sums", value_serde="double")
    assert deployment.verdicts(deployment.check(builder.build())) == {
        "from-nakadi-orders": "starts empty",
        "orders-seen": "starts empty",
        "recent": "left behind",
        "sums": "refused",
    }


def test_a_deleted_changelog_is_refused_unless_the_start_is_to_continue(deployment, kafka):
    assert deployment.run(topology := deployment.program(), ("k", 1)).close(40)
    kafka.delete(f"{kafka.name}-sums-changelog")
    assert deployment.check(topology, on_state_mismatch="continue").deploy == "nothing runs"
    assert reasons(deployment.check(topology)) == [deployment.refusal(topology)]


def test_the_first_release_is_known_by_its_offsets(deployment, kafka, monkeypatch):
    program = deployment.program
    with monkeypatch.context() as patch:
        patch.setattr(local_instance, "client_id_of", lambda name, *_: f"nakadipy-{name}")
        old = deployment.run(program(), ("k", 1))
    versions = program(), program(counts=True), in_cents(program())
    assert [deployment.check(it).deploy for it in versions] == ["rolling", *["stop first"] * 2]
    assert old.close(40)
    as_the_first_release_left_it(kafka, deployment.source)
    assert deployment.verdicts(deployment.check(in_cents(program()))) == {"sums": "migrated"}
    deployment.run(in_cents(program()), ("k", 1))
    assert kafka.read(deployment.out)[-1] == ("k", 101)
    assert deployment.verdicts(deployment.check(program())) == {"sums": "refused"}


def test_a_moved_offset_is_no_obstacle_and_the_windows_are_still_known(deployment, kafka):
    assert deployment.run(deployment.program(), ("k", 1)).close(40)
    kafka.commit(kafka.name, deployment.source, 0)
    assert deployment.verdicts(deployment.check(deployment.program())) == {}
    wider = deployment.program(window_ms=20)
    assert reasons(deployment.check(wider)) == [deployment.refusal(wider)]


def test_a_mistyped_source_is_the_only_refusal(deployment):
    assert deployment.run(deployment.program(), ("k", 1)).close(40)
    deployment.source += "-mistyped"
    [reason] = reasons(deployment.check(deployment.program()))
    assert deployment.source in reason
