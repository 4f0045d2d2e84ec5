"""A record's time and headers in the DSL's functions, and the timestamps of stored values."""

from nakadipy.streams import Processor, Record, Tumbling, key_value_store, window_store
from tests.helpers.streams import ms, pairs, values


def test_functions_see_the_whole_record_and_results_keep_its_time_and_headers(builder, drive):
    live = builder.stream("in").records().filter(lambda it: "replay" not in dict(it.headers))
    live.map_values(lambda it: [it.key, it.value, it.timestamp_ms]).to("out")
    driver = drive(builder)
    driver.send("in", "a", 1, timestamp_ms=5, headers={"replay": "yes"})
    driver.send("in", "b", None, timestamp_ms=7, headers={"trace": "x"})
    assert driver.read("out") == [Record("b", ["b", None, 7], 7, (("trace", b"x"),))]


def test_changing_the_inner_record_changes_neither_the_key_nor_another_branch(builder, drive):
    def spoil(record):
        record.key.clear()
        record.value.clear()
        return 0

    records = builder.stream("in", key_serde="json").records()
    records.map_values(spoil).to("spoilt")
    records.map_values(lambda record: record.value).to("out")
    driver = drive(builder)
    driver.send("in", [1], [2])
    assert (pairs(driver, "spoilt"), pairs(driver)) == ([([1], 0)], [([1], [2])])


def test_records_drops_the_value_serde_and_adds_no_repartitioning(builder, drive):
    records = builder.stream("in", value_serde="long").records()
    times = records.map_values(lambda record: [record.timestamp_ms])
    times.group_by_key().reduce(lambda all_, one: all_ + one).to_stream().to("out")
    assert "repartition" not in builder.build().describe()
    driver = drive(builder)
    driver.send("in", "k", 1, timestamp_ms=5)
    driver.send("in", "k", 1, timestamp_ms=7)
    assert values(driver) == [[5], [5, 7]]


def test_a_processor_reads_when_a_value_was_put(builder, drive):
    class Previous(Processor):
        stores = (
            key_value_store("last"),
            window_store("all", window_size=ms(100), retention=ms(100), duplicates=True),
        )

        def process(self, key, value):
            last, all_ = self.context.store("last"), self.context.store("all")
            self.context.forward(
                key, [last.get_with_timestamp(key), all_.get_with_timestamp(key, 0)]
            )
            last.put(key, value)
            all_.put(key, value, 0)

    builder.stream("in").process_values(Previous).to("out")
    driver = drive(builder)
    for value, time_ms in ((0, 9), (1, 4), (2, 6)):
        driver.send("in", "k", value, timestamp_ms=time_ms)
        driver.restart()
    assert values(driver) == [[None, None], [[0, 9], [0, 9]], [[1, 4], [1, 4]]]


def test_a_query_gives_an_aggregates_latest_time(builder, drive):
    grouped = builder.stream("in").group_by_key()
    grouped.count(name="total")
    grouped.windowed_by(Tumbling(ms(10), grace=ms(10))).count(name="tens")
    driver = drive(builder, partitions=3)
    for time_ms in (7, 12, 3):
        driver.send("in", "k", 0, timestamp_ms=time_ms)
    total, tens = driver.kv_store("total"), driver.window_store("tens")
    assert [total.get_with_timestamp(key) for key in ("k", "other")] == [(3, 12), None]
    assert [tens.get_with_timestamp("k", at) for at in (0, 10, 20)] == [(2, 7), (1, 12), None]
