"""An event type hashed by customer and compacted by order, in a table or a compacted topic."""

import json

import pytest

from nakadipy.bridge import NakadiSource
from nakadipy.streams import AppState, StreamsApp, StreamsAppSettings, StreamsBuilder, TopicError
from nakadipy.testing import TopologyTestDriver
from tests.helpers.waiting import failure_of, wait_until

DEFINITION = {"partition_key_fields": ("customer",), "cleanup_policy": "compact"}
COMPACTED = {"cleanup.policy": "compact"}


def orders(*names, customer="ada"):
    return [{"customer": customer, "metadata": {"partition_compaction_key": it}} for it in names]


def keys_in(site):
    return [key for key, _ in site.kafka.read(site.name)]


def reading(step, source):
    builder = StreamsBuilder()
    getattr(builder, step)(source, name="rows")
    return builder


@pytest.fixture
def start_table(site, tmp_path):
    def start(step="table", **options):
        source = NakadiSource(site.name, settings=site.settings(), **options)
        settings = StreamsAppSettings(
            kafka_bootstrap_servers=site.kafka.address, state_dir=tmp_path
        )
        app = StreamsApp(site.kafka.name, reading(step, source).build(), settings=settings)
        site.services.append(app)
        app.start()
        return app

    return start


def await_rows(app, expected):
    wait_until(lambda: app.join(0) or app.state is AppState.RUNNING, 60)
    wait_until(lambda: app.join(0) or dict(app.kv_store("rows").all()).keys() == expected, 60)


@pytest.mark.parametrize("step", ["table", "global_table"])
def test_a_table_has_a_row_for_each_order(site, start_table, step):
    site.create(partitions=2, **DEFINITION).publish(orders("1", "2", "3", "1"))
    await_rows(start_table(step), {"1", "2", "3"})


@pytest.mark.parametrize("step", ["table", "global_table"])
@pytest.mark.parametrize(("key", "expected"), [(None, {"1", "2", "3"}), ("customer", {"ada"})])
def test_also_in_the_driver_unless_a_key_is_given(step, key, expected):
    with TopologyTestDriver(reading(step, NakadiSource("orders", key=key)).build()) as driver:
        driver.publish("orders", orders("1", "2", "3", "1"))
        assert dict(driver.kv_store("rows").all()).keys() == expected


def test_and_over_files(command):
    command.write("orders.jsonl", "".join(f"{json.dumps(it)}\n" for it in orders("1", "2")))
    command.write(
        "app.py",
        """
        from nakadipy.bridge import NakadiSource
        from nakadipy.streams import StreamsBuilder
        topology = StreamsBuilder()
        topology.table(NakadiSource("orders")).to_stream().to("out")
        """,
    )
    process = command.run("streams", "run", "app:topology", "--local", "orders.jsonl")
    assert [json.loads(line)["key"] for line in process.out.splitlines()] == ["1", "2"]


@pytest.mark.parametrize(("config", "expected"), [(COMPACTED, "123"), (None, ["ada"] * 3)])
def test_only_a_compacted_topic_is_keyed_by_order_and_stays_so(site, logs, config, expected):
    site.kafka.topic("orders", config=config)
    site.create(**DEFINITION)
    for some in (orders("1", "2"), orders("3")):
        site.publish(some)
        site.copy()
    assert (keys_in(site), logs.saying("keyed")) == (list(expected), [])


def copied_by_customer(site, events):
    """As a version did that always took the partition key."""
    site.kafka.topic("orders", config=COMPACTED)
    site.create(**DEFINITION).publish(events)
    site.copy(key="customer", batch_limit=100)


def test_a_topic_whose_keys_match_the_orders_keeps_them_until_they_do_not(site, logs):
    copied_by_customer(site, orders("1"))
    site.publish(orders("1") + orders("2", customer="bob"))
    site.await_drained(bridge := site.start())
    assert "key=['customer']" in logs.wait_for("stays keyed by the partition key")["advice"]
    site.publish(orders("3"))
    assert "does not match its compaction key" in str(failure_of(bridge, TopicError))
    assert (keys_in(site), site.nakadi.lag(site.subscription_id)) == (["ada", "ada", "bob"], 1)


def test_a_topic_whose_two_keys_are_the_same_draws_no_warning(site, logs):
    copied_by_customer(site, orders("ada"))
    site.publish(orders("ada"))
    site.copy()
    assert (keys_in(site), logs.saying("keyed")) == (["ada", "ada"], [])


def test_a_topic_with_both_kinds_of_key_is_refused_even_if_only_its_end_shows_that(site):
    copied_by_customer(site, orders("1") * 1500)
    site.publish(orders("1"))
    site.copy(key="metadata.partition_compaction_key")
    assert "in part by its compaction key" in str(failure_of(site.start(), TopicError))


@pytest.mark.timeout(240)
def test_a_table_that_has_lost_rows_is_refused_and_the_remedy_brings_them_back(
    site, start_table, command, tmp_path
):
    site.create(**DEFINITION).publish(orders("1", "2", "3"))
    await_rows(before := start_table(key="customer"), {"ada"})
    assert before.close(30)
    error = str(failure_of(start_table(), TopicError))
    assert f"the table of {site.name} has wrong rows" in error
    assert f"replay --to begin` for subscription {site.subscription_id}" in error
    command.write(
        "app.py",
        f"""
        from nakadipy.bridge import NakadiSource
        from nakadipy.streams import StreamsBuilder
        topology = StreamsBuilder()
        topology.table(NakadiSource("{site.name}"), name="rows")
        """,
    )
    site.kafka.delete(f"{site.kafka.name}-from-nakadi-{site.name}")
    settings = site.values(application_id=site.kafka.name, state_dir=tmp_path)
    for words in (("bridge", "replay", "--to", "begin"), ("streams", "reset", "app:topology")):
        assert (process := command.run(*words, "--yes", **settings)).code == 0, process.err
    await_rows(start_table(), {"1", "2", "3"})
