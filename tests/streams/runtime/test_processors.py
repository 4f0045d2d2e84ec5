import pytest

from nakadipy.streams import (
    ProcessingError,
    Processor,
    Record,
    StreamsBuilder,
    Topology,
    TopologyError,
    key_value_store,
)
from tests.helpers.streams import ms, pairs, triples, values


def processor(process=lambda context, key, value: None, init=lambda context: None, stores=()):
    members = {
        "stores": stores,
        "init": lambda self, context: init(context),
        "process": lambda self, key, value: process(self.context, key, value),
    }
    return type("Made", (Processor,), members)


def around(supplier, **options):
    topology = Topology(**options).add_source("source", "in")
    return topology.add_processor("step", supplier, "source").add_sink("sink", "out", "step")


def ticking(interval, clock="stream"):
    def init(context):
        context.schedule(ms(interval), lambda now: context.forward(context.topic, now), clock=clock)

    return processor(init=init)


def test_a_forward_keeps_time_and_headers_unless_told_otherwise(drive):
    def process(context, key, value):
        context.forward(key, [context.topic, context.partition, context.offset, context.task_id])
        context.forward(key, context.stream_time_ms, timestamp_ms=3, headers={"b": "é"})

    driver = drive(around(processor(process)), partitions=2)
    driver.send("in", "k", 1, timestamp_ms=9, headers={"a": b"1"}, partition=1)
    assert driver.read("out") == [
        Record("k", ["in", 1, 0, "0_1"], 9, (("a", b"1"),)),
        Record("k", 9, 3, (("b", "é".encode()),)),
    ]


@pytest.mark.parametrize("headers", [{"cut \ud83d": b""}, {"a": "cut \ud83d"}])
def test_a_header_that_kafka_cannot_hold_is_refused(drive, headers):
    driver = drive(
        around(processor(lambda context, *pair: context.forward(*pair, headers=headers)))
    )
    with pytest.raises(ProcessingError, match="half of a surrogate pair"):
        driver.send("in", "k", 1)


def test_a_record_goes_through_one_child_before_the_next_or_only_to_the_one_named(drive):
    def process(context, key, value):
        context.forward(key, "all")
        context.forward(key, "one", to="second")

    topology = around(processor(process))
    shout = processor(lambda context, key, value: context.forward(key, value.upper()))
    topology.add_processor("second", shout, "step").add_sink("other", "out", "second")
    driver = drive(topology)
    driver.send("in", "k", 1)
    assert values(driver) == ["all", "ALL", "ONE"]


def test_a_stream_schedule_fires_first_at_once_and_then_on_multiples(drive):
    driver = drive(around(ticking(10)))
    for time in (3, 9, 10, 47, 20, 50):
        driver.send("in", "k", 1, timestamp_ms=time)
    assert triples(driver) == [(None, time, time) for time in (3, 10, 47, 50)]


def test_a_wall_schedule_needs_no_input_and_makes_one_call_for_missed_intervals(drive):
    driver = drive(around(ticking(10, "wall")), wall_clock_ms=1003)
    for step in (9, 1, 35, 4, 1):
        driver.advance_wall_clock(ms(step))
    assert values(driver) == [1013, 1048, 1053]


def test_a_punctuator_can_cancel_itself(drive):
    def init(context):
        schedule = context.schedule(
            ms(1), lambda now: (context.forward("k", now), schedule.cancel())[1]
        )

    driver = drive(around(processor(init=init)))
    for time in (1, 2):
        driver.send("in", "k", 1, timestamp_ms=time)
    assert values(driver) == [1]


def test_each_task_has_a_processor_that_starts_after_the_restore_and_is_closed(drive):
    events = []

    class Counter(Processor):
        stores = (key_value_store("seen"),)

        def init(self, context):
            self.seen = context.store("seen")
            events.append(("init", context.task_id, list(self.seen.all())))

        def process(self, key, value):
            self.seen.put(key, value)

        def close(self):
            events.append(("close", self.context.task_id))

    driver = drive(around(Counter), partitions=2)
    driver.send("in", "k", 1, partition=1)
    events.clear()
    driver.restart()
    assert events == [
        ("close", "0_0"),
        ("close", "0_1"),
        ("init", "0_0", []),
        ("init", "0_1", [("k", 1)]),
    ]


def test_processors_that_share_a_store_share_a_task(drive):
    writer = processor(lambda context, key, value: context.store("rates").put(key, value))
    reader = processor(
        lambda context, key, value: context.forward(key, context.store("rates").get(key)),
        stores=["rates"],
    )
    topology = Topology().add_source("rates", "rates").add_processor("write", writer, "rates")
    topology.add_store(key_value_store("rates"), "write")
    topology.add_source("source", "in").add_processor("read", reader, "source").add_sink(
        "sink", "out", "read"
    )
    driver = drive(topology, partitions=3)
    driver.send("rates", "EUR", 2)
    driver.send("in", "EUR", None)
    assert pairs(driver) == [("EUR", 2)]


def test_a_global_store_has_all_partitions_and_only_its_own_processor_writes(drive):
    def read(context, key, value):
        rates = context.store("rates")
        context.forward(key, [dict(rates.all()), hasattr(rates, "put")])

    double = processor(lambda context, key, value: context.store("rates").put(key, 2 * value))
    topology = around(processor(read)).add_global_store(key_value_store("rates"), "rates", double)
    driver = drive(topology, partitions={"rates": 5, "in": 2})
    for partition, key in enumerate("abc"):
        driver.send("rates", key, partition, partition=partition)
    driver.send("in", "k", 1)
    assert values(driver) == [[{"a": 0, "b": 2, "c": 4}, False]]


def test_a_built_topology_can_be_extended(builder, drive):
    lengths = builder.stream("in").map_values(len)
    negate = processor(lambda context, key, value: context.forward(key, -value))
    topology = builder.build().add_processor("negate", negate, lengths.node_name)
    driver = drive(topology.add_sink("sink", "out", "negate"))
    driver.send("in", "k", "abc")
    assert pairs(driver) == [("k", -3)]


def test_process_values_spares_a_repartitioning_and_process_does_not(builder):
    source = builder.stream("in")
    source.process_values(processor()).group_by_key().count(name="kept")
    source.process(processor()).group_by_key().count(name="moved")
    text = builder.build().describe()
    assert ("kept-repartition" in text, "moved-repartition" in text) == (False, True)


@pytest.mark.parametrize(
    ("process", "message"),
    [
        (lambda context, key, value: context.forward("other", value), "use process in place"),
        (lambda context, key, value: context.forward(key, value, to="nobody"), "no child"),
        (lambda context, key, value: context.store("totals"), "List it in `stores`"),
        (lambda context, key, value: (key, value), "call context.forward"),
    ],
)
def test_a_mistake_in_a_processor_is_never_skipped(drive, process, message):
    builder = StreamsBuilder(on_processing_error="skip")
    builder.stream("in").process_values(processor(process))
    with pytest.raises(TopologyError, match=message):
        drive(builder).send("in", "k", 1)


def test_a_failing_init_names_the_processor(drive):
    with pytest.raises(ProcessingError, match="step failed to start: ZeroDivisionError"):
        drive(around(processor(init=lambda context: 1 / 0)))


def test_what_is_forwarded_or_put_is_out_of_the_processors_reach(builder, drive):
    def process(context, key, value):
        context.store("kept").put(key, value)
        context.forward(key, value)
        value["items"].append("late")
        context.forward(key, value)

    forwarded = builder.stream("in").process(processor(process), stores=[key_value_store("kept")])
    forwarded.peek(lambda value: value["items"].clear())
    forwarded.to("out")
    forwarded.peek(lambda value: value["items"].clear())
    driver = drive(builder)
    driver.send("in", "k", {"items": [1]})
    assert values(driver) == [{"items": [1]}, {"items": [1, "late"]}]
    assert driver.kv_store("kept").get("k") == {"items": [1]}
