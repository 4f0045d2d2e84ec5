"""A topic that a function names is Kafka's of that name, and never one of the topology's own."""

import pytest

from nakadipy.bridge import NakadiSink, NakadiSource
from nakadipy.streams import DeadLetterTopic, ProcessingError, StreamsBuilder, TopologyError
from tests.helpers.streams import pairs, values

OWN_NAMES = ["orders", "by-n-repartition", "counts-changelog", "paid"]


def counted(builder):
    """Returns a stream of orders, in a topology that has a topic of each of its own kinds."""
    seen = []

    def once(order):
        assert not seen, "it was fed back"
        seen.append(order)

    orders = builder.stream(NakadiSource("orders", kafka_topic="raw")).peek(once)
    orders.group_by(lambda order: "k", name="by-n").count(name="counts")
    orders.filter(lambda order: False).to(NakadiSink("paid"))
    return orders


@pytest.mark.parametrize("by_policy", [False, True], ids=["sink", "dead letter"])
@pytest.mark.parametrize("name", OWN_NAMES)
def test_a_record_goes_to_it_once_and_spoils_nothing(drive, name, by_policy):
    builder = StreamsBuilder(on_processing_error=lambda failure: DeadLetterTopic(name))
    orders = counted(builder)
    orders.foreach(lambda order: 1 / 0) if by_policy else orders.to(lambda order: name)
    (driver := drive(builder)).publish("orders", [{"n": 1}])
    driver.restart()
    assert values(driver, f"kafka:{name}") == [b'{"n":1}' if by_policy else {"n": 1}]
    assert (dict(driver.kv_store("counts").all()), pairs(driver, "paid")) == ({"k": 1}, [])


def test_the_name_of_a_sink_draws_one_warning(builder, drive, logs):
    builder.stream("in").to(lambda value: "paid")
    builder.stream("other").to(NakadiSink("paid"))
    driver = drive(builder)
    for n in range(3):
        driver.send("in", "k", n)
    assert [line["topic"] for line in logs.problems] == ["paid"]


def test_a_plain_input_topic_can_still_be_written(builder, drive):
    builder.stream("in").map_values(lambda n: n - 1).to(lambda n: "in" if n else "out")
    (driver := drive(builder)).send("in", "k", 3)
    assert values(driver) == [0]


def test_the_topic_that_a_bridge_fills_is_refused(builder, drive):
    counted(builder).to(lambda order: "raw")
    with pytest.raises(ProcessingError, match=r"sink-2 failed.*'raw' for its own use"):
        drive(builder).publish("orders", [{}])


def test_also_for_a_dead_letter(drive):
    builder = StreamsBuilder(on_processing_error=lambda failure: DeadLetterTopic("raw"))
    counted(builder).foreach(lambda order: 1 / 0)
    with pytest.raises(TopologyError, match="'raw' for its own use"):
        drive(builder).publish("orders", [{}])


@pytest.mark.parametrize("name", OWN_NAMES)
def test_a_fixed_dead_letter_topic_of_such_a_name_is_refused_at_once(name):
    counted(builder := StreamsBuilder(on_processing_error=DeadLetterTopic(name)))
    with pytest.raises(TopologyError, match=name):
        builder.build()
