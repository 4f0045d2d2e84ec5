"""`NakadiSource` and `NakadiSink`, with Kafka and without."""

import json
import re
import sys

import pytest
from prometheus_client import CollectorRegistry

from examples.pipeline import data, topology
from examples.pipeline.report import Report
from nakadipy import AfterBatchAction, NoSubscriptionError, State
from nakadipy.bridge import EventRefusedError, NakadiSink, NakadiSource
from nakadipy.local import LocalNakadi
from nakadipy.monitoring.bridges import bridge_families, reverse_families
from nakadipy.streams import AppState, ProcessingError, StreamsBuilder, TopologyError
from nakadipy.testing import TopologyTestDriver
from tests.helpers.command import ROOT
from tests.helpers.waiting import failure_of, wait_until

EXPECTED = json.loads((ROOT / "tests/data/flights-expected.json").read_text())["per_carrier"]
AIRLINES = ROOT / "examples/data/airlines.jsonl"


def counting(site):
    builder = StreamsBuilder()
    builder.stream(NakadiSource(site.name, key="n")).group_by_key().count(name="counts")
    return builder


def await_counts(app, expected):
    wait_until(lambda: app.join(0) or app.state is AppState.RUNNING, 60)
    wait_until(lambda: app.join(0) or dict(app.kv_store("counts").all()) == expected, 60)


def test_an_application_has_one_life_one_health_and_one_set_of_metrics(site, launch):
    app = launch(counting(site), registry=(registry := CollectorRegistry()))
    site.number(1, 2, 1)
    await_counts(app, {"1": 2, "2": 1})
    wait_until(lambda: app.health().consuming and app.metrics().sources[site.name].records == 3)
    client = {"client": f"{app.application_id}/{site.name}"}
    assert registry.get_sample_value("nakadipy_bridge_records_total", client) == 3
    site.nakadi.faults.fail_connects(503, times=None)
    site.nakadi.faults.cut_streams()
    health = wait_until(lambda: "503" in ((found := app.health()).detail or "") and found)
    assert (health.state, health.live, health.consuming) == (State.CONNECTING, True, False)
    assert app.close(30)
    assert app.state is AppState.NOT_RUNNING


def test_two_applications_each_count_every_event_once(site, launch):
    apps = [launch(counting(site), suffix) for suffix in ("-a", "-b")]
    site.number(1, 1)
    for app in apps:
        await_counts(app, {"1": 2})


def test_a_bridges_failure_ends_the_application(site, launch):
    app = launch(counting(site))
    await_counts(app, {})
    site.publish([{"no key": 1}])
    failure_of(app, EventRefusedError)
    assert (app.state, app.health().live) == (AppState.ERROR, False)


def test_so_does_a_wrong_subscription_while_it_waits_for_the_topic(site, launch):
    builder = StreamsBuilder()
    builder.stream(NakadiSource(site.name, subscription_id="0" * 32)).to("nowhere")
    failure_of(launch(builder), NoSubscriptionError)


def test_sources_share_a_subscription_and_can_be_tables(site, launch):
    for name in ("rows", "all-rows"):
        site.nakadi.publish(name, [{"id": name}])
    named = site.nakadi.subscribe("rows", "all-rows")
    builder = StreamsBuilder()
    builder.table(NakadiSource("rows", key="id", subscription_id=named), name="counts")
    builder.global_table(NakadiSource("all-rows", key="id", subscription_id=named), name="all")
    await_counts(app := launch(builder), {"rows": {"id": "rows"}})
    assert wait_until(lambda: app.kv_store("all").get("all-rows")) == {"id": "all-rows"}
    assert list(app.metrics().sources) == ["rows,all-rows"]


def test_results_of_one_event_get_eids_of_their_own_and_their_topic_is_purged(site, launch):
    site.nakadi.create_event_type("x")
    data.create_event_types(site.nakadi.connector())
    builder = StreamsBuilder()
    twice = builder.stream(NakadiSource(site.name)).flat_map_values(lambda event: [event, event])
    twice.to(NakadiSink("carrier-days"))
    app = launch(builder)
    site.publish([{"carrier": "UA"}])
    wait_until(lambda: app.join(0) or app.metrics().sinks["carrier-days"].published_events == 2, 60)
    parent = site.nakadi.events(site.name)[0]["metadata"]["eid"]
    first, second = (event["metadata"] for event in site.nakadi.events("carrier-days"))
    assert len({parent, first["eid"], second["eid"]}) == 3
    assert first["parent_eids"] == second["parent_eids"] == [parent]
    wait_until(
        lambda: not site.kafka.messages(f"{app.application_id}-to-nakadi-carrier-days"), 40, 0.5
    )


def test_an_event_routed_by_its_type_goes_to_that_kafka_topic_once(site, launch):
    builder = StreamsBuilder()
    builder.stream(NakadiSource(site.name)).to(lambda event: event["metadata"]["event_type"])
    app = launch(builder)
    site.number(1)
    site.kafka.await_records(site.name, 1)
    assert app.close(30)
    assert site.numbers() == [1]
    assert len(site.kafka.messages(f"{app.application_id}-from-nakadi-{site.name}")) == 1


def test_a_computed_name_cannot_be_that_of_a_changelog_in_kafka(site, launch):
    builder = counting(site)
    builder.stream(NakadiSource(site.name, key="n")).to(
        lambda _: f"{site.kafka.name}-counts-changelog"
    )
    app = launch(builder)
    site.number(1)
    assert "for its own use" in str(failure_of(app, ProcessingError))


@pytest.mark.timeout(240)
def test_the_pipeline_example_prints_the_expected_totals(command, broker_address):
    arguments = "-m", "examples.pipeline", "--kafka", broker_address
    process = command.start(*arguments, program=sys.executable, env={"PYTHONPATH": str(ROOT)})
    assert process.popen.wait(200) == 0
    table = process.out.partition("Minutes late\n")[2].replace(",", "")
    rows = {row[0]: list(map(int, row[-3:])) for row in map(str.split, table.splitlines())}
    assert rows == {carrier: list(totals.values()) for carrier, totals in EXPECTED.items()}
    assert ("in the store" in process.out, "UA United Air Lines" in table) == (True, True)


def totals_of(events):
    (report := Report()).handle(events, None)
    return report.totals()


@pytest.mark.slow
def test_the_same_topology_runs_in_the_driver():
    with TopologyTestDriver(topology.build(), partitions=2, auto_commit=False) as driver:
        driver.send("airlines", "UA", {"name": "United"})
        driver.publish("flights", data.flights())
        driver.close_windows()
        results = [record.value for record in driver.read("carrier-days")]
    assert totals_of(results) == EXPECTED
    assert {day["airline"] for day in results} == {"United", None}


def test_and_over_files(command):
    files = f"flights={data.FLIGHTS}", f"airlines={AIRLINES}"
    process = command.run(
        *("streams", "run", "examples.pipeline.topology:build", "--key", "airlines=carrier"),
        *("--local", files[0], "--local", files[1], "--close-windows"),
        env={"PYTHONPATH": str(ROOT)},
    )
    assert totals_of([json.loads(line)["value"] for line in process.out.splitlines()]) == EXPECTED


def test_a_source_without_a_name_takes_the_one_in_the_settings(monkeypatch):
    with pytest.raises(TopologyError, match="name the event type"):
        NakadiSource()
    monkeypatch.setenv("NAKADION_EVENT_TYPES", "orders")
    builder = StreamsBuilder()
    builder.stream(NakadiSource()).to(NakadiSink("paid"))
    assert "reads NakadiSource orders" in (text := builder.build().describe())
    assert "writes NakadiSink paid" in text


@pytest.mark.parametrize("other", ["orders", NakadiSink("orders")])
def test_a_name_cannot_stand_for_two_things(other):
    builder = StreamsBuilder()
    builder.stream(NakadiSource("orders")).to(other)
    with pytest.raises(TopologyError, match="something else in another"):
        builder.build()


def test_the_manual_names_exactly_the_bridges_metrics():
    families = [*bridge_families([]), *reverse_families([])]
    served = {family.name + "_total" * (family.type == "counter") for family in families}
    assert set(re.findall(r"`(nakadipy_\w+)`", (ROOT / "docs/bridge.md").read_text())) == served


def test_half_of_a_surrogate_pair_reaches_a_topology_and_a_handler_as_a_replacement(nakadi):
    events, seen = [rb'{"text":"cut \ud83d"}', rb'{"text":"\ud83d\ude00"}'], []
    builder = StreamsBuilder()
    builder.stream(NakadiSource("texts")).foreach(seen.append)
    with TopologyTestDriver(builder.build()) as driver:
        driver.publish("texts", events)
    nakadi.create_event_type("texts")
    LocalNakadi.publish(nakadi, "texts", events)
    nakadi.drain(lambda batch, _: seen.extend(batch) or AfterBatchAction.CONTINUE, batch_limit=2)
    assert [event["text"] for event in seen] == ["cut \ufffd", "\U0001f600"] * 2
