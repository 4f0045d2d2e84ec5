"""Holds the manual's settings, manifests and sample output against the product."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests
import yaml

from dev.kafka_broker import reserve_port
from nakadipy import AfterBatchAction, EventTypeDefinition, NakadiClient, Settings
from nakadipy.streams import StreamsAppSettings, StreamsBuilder
from nakadipy.testing import NakadiFixture, TopologyTestDriver
from tests.helpers.manual import PAGES, blocks
from tests.helpers.waiting import wait_until

WHERE = {
    "nakadi_host": "http://127.0.0.1:8080",
    "subscription_id": "5a1b2c3d-0000-4000-8000-000000000001",
}
APP = """
from datetime import timedelta
from nakadipy.streams import StreamsBuilder, Tumbling

results = StreamsBuilder()
minutes = Tumbling(timedelta(minutes=1), grace=timedelta(0))
songs = results.stream("in", timestamp=lambda event: event["at"]).group_by_key()
songs.windowed_by(minutes).count().to_stream().to("results")

totals = StreamsBuilder()
orders = totals.stream("in", timestamp=lambda event: event["at"]).group_by_key()
orders.aggregate(dict, lambda event, total: {"orders": event["orders"]}, name="totals")
"""


def block(page, language, containing=""):
    on_page = (text for name, text in blocks(language).items() if name.rpartition("-")[0] == page)
    [found] = [text for text in on_page if containing in text]
    return found


def shape_of(value):
    """The value with its scalars replaced by their types."""
    if isinstance(value, dict):
        return {name: shape_of(part) for name, part in value.items()}
    return list(map(shape_of, value)) if isinstance(value, list) else type(value)


@pytest.mark.parametrize("page", ["threads", "dead-letters"])
def test_a_pages_settings_take_effect(page):
    Path(".env").write_text(text := block(page, "ini"))
    settings = Settings(**WHERE).model_dump(mode="json")
    for line in text.splitlines():
        name, value = line.removeprefix("NAKADION_").lower().split("=")
        assert str(settings[name]).lower() == value


@dataclass
class Total:
    total: int


def test_the_migration_renames_a_field():
    [snippet] = re.findall(r"^    (topology = .*migrate.*)", PAGES["streams"].read_text(), re.M)
    old, builder = StreamsBuilder(), StreamsBuilder()
    old.stream("in").group_by_key().aggregate(
        lambda: {"count": 0}, lambda n, was: {"count": was["count"] + n}, name="totals"
    )
    builder.stream("in").group_by_key().aggregate(
        lambda: Total(0), lambda n, was: Total(was.total + n), name="totals", value_serde=Total
    )
    exec(snippet, names := {"builder": builder, "Total": Total})
    with TopologyTestDriver(old.build()) as driver:
        driver.send("in", "ada", 3)
        driver.restart(names["topology"])
        driver.send("in", "ada", 4)
        assert list(driver.kv_store("totals").all()) == [("ada", Total(7))]


def test_the_probes_of_the_manifests_answer_with_the_body_that_is_shown():
    paths = set(re.findall(r"httpGet: \{path: ([^,]+),", PAGES["deployment"].read_text()))
    shown, port = json.loads(block("monitoring", "json", '"live"')), reserve_port()

    def ask(path):
        return requests.get(f"http://127.0.0.1:{port}{path}", timeout=20)

    with NakadiFixture() as nakadi:
        nakadi.publish("orders", [{"id": 7}])
        settings = nakadi.settings(
            subscription_id=nakadi.subscribe("orders"), metrics_port=port, metrics_host="127.0.0.1"
        )
        with NakadiClient(lambda events, info: AfterBatchAction.CONTINUE, settings=settings):
            wait_until(lambda: ask("/health/ready").json()["consuming"])
            answers = [ask(path) for path in paths]
    assert [(it.status_code, shape_of(it.json())) for it in answers] == [(200, shape_of(shown))] * 2
    assert answers[0].json()["clients"][0]["state"] == shown["clients"][0]["state"]


@pytest.mark.parametrize(
    ("kind", "group"), [("Deployment", Settings), ("StatefulSet", StreamsAppSettings)]
)
def test_a_manifest_agrees_with_itself_the_image_and_the_settings(kind, group):
    spec = yaml.safe_load(block("deployment", "yaml", f"kind: {kind}"))["spec"]
    pod = spec["template"]["spec"]
    [container] = pod["containers"]
    [port], [mount], [variable] = (container[key] for key in ("ports", "volumeMounts", "env"))
    assert spec["selector"]["matchLabels"] == spec["template"]["metadata"]["labels"]
    assert f"NAKADION_METRICS_PORT={port['containerPort']}\n" in block("deployment", "dockerfile")
    probes = [part["httpGet"] for key, part in container.items() if key.endswith("Probe")]
    assert {probe["port"] for probe in probes} == {port["name"]}
    volumes = pod.get("volumes") or [claim["metadata"] for claim in spec["volumeClaimTemplates"]]
    assert [volume["name"] for volume in volumes] == [mount["name"]]
    assert variable["name"].removeprefix("NAKADION_").lower() in group.model_fields
    assert Path(variable["value"]).is_relative_to(mount["mountPath"])


def test_nakadi_takes_the_event_that_is_shown():
    definition = EventTypeDefinition(name="orders", owning_application="shop", category="business")
    with NakadiFixture() as nakadi:
        nakadi.connector().event_types.create(definition)
        batch = [json.loads(block("concepts", "json", "metadata"))]
        answer = requests.post(f"{nakadi.url}/event-types/orders/events", json=batch, timeout=20)
        assert (answer.status_code, len(nakadi.events("orders"))) == (200, 1), answer.text


def test_publish_sums_up_in_the_fields_that_are_shown(command, nakadi):
    nakadi.create_event_type("orders")
    command.write("events.jsonl", '{"id": 7}\n')
    process = command.run("publish", "orders", "events.jsonl", "--json", nakadi_host=nakadi.url)
    assert json.loads(process.out).keys() == json.loads(block("commands", "json", '"taken"')).keys()


def test_streams_run_prints_the_record_that_is_shown(command):
    command.write("app.py", APP)
    command.write("in.jsonl", '{"song": "Volare", "at": 20000}\n')
    process = command.run("streams", "run", "app:results", "--local", "in.jsonl", "--key", "song")
    assert process.out == block("commands", "json", "Volare"), process.err


def test_streams_show_prints_the_entry_that_is_shown(command):
    command.write("app.py", APP)
    command.write("in.jsonl", '{"name": "ada", "orders": 3, "at": 1772353800000}\n')
    options = "--local", "in.jsonl", "--key", "name", "--partitions", 3
    process = command.run("streams", "show", "app:totals", "totals", "ada", *options)
    assert process.out == block("commands", "json", '"key":"ada"'), process.err
