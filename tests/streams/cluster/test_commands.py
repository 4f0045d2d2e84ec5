import json
import sys

import pytest

from dev.kafka_broker import reserve_port
from tests.helpers.waiting import wait_until

APP = """
    import os
    from nakadipy.streams import StreamsApp, StreamsBuilder

    name = os.environ.get("NAME", "t")
    topology = StreamsBuilder()
    words = topology.stream(f"{name}-in").map_values(lambda word: word.lower())
    words.group_by(lambda word: word).count(name="counts").to_stream().to(f"{name}-out")

    copy = StreamsBuilder()
    copy.stream(f"{name}-in").peek(lambda key, word: print(word, flush=True)).to(f"{name}-out")

    joined = StreamsBuilder()
    joined.stream(f"{name}-in").join(joined.table(f"{name}-wide"), max).to(f"{name}-out")

    def app():
        return StreamsApp(name, copy.build())
"""
WITHOUT_EXTRA = (
    "import sys; sys.modules.update(dict.fromkeys(['confluent_kafka', 'rocksdict', 'filelock']))\n"
)


@pytest.fixture(autouse=True)
def _app(command):
    command.write("app.py", APP)


@pytest.fixture
def streams(command, kafka):
    def start(*arguments, **settings):
        usual = {"kafka_bootstrap_servers": kafka.address, "application_id": kafka.name}
        return command.start("streams", *arguments, env={"NAME": kafka.name}, **usual | settings)

    return start


def stop(process):
    process.popen.terminate()
    assert process.code == 0, process.err


def test_sigterm_ends_an_app_with_0_after_a_last_commit(kafka, streams):
    topic, out = kafka.topic("in"), kafka.topic("out")
    kafka.send(topic, [("k", "first")])
    process = streams("run", "app:app", application_id="", commit_interval_ms=20_000)
    wait_until(lambda: "first" in process.out, timeout=60)
    kafka.send(topic, [("k", "second")])
    wait_until(lambda: "second" in process.out)
    assert ("k", "second") not in kafka.read(out)
    stop(process)
    assert kafka.read(out) == [("k", "first"), ("k", "second")]


def test_a_failing_step_ends_it_with_1_and_is_logged_once(kafka, streams):
    kafka.send(kafka.topic("in"), [("k", 5)])
    process = streams("run", "app:topology", "--application-id", kafka.name, application_id="")
    assert process.code == 1
    (failure,) = [line for line in process.logs if line["level"] == "error"]
    assert "has no attribute 'lower'" in failure["error"]


def test_inputs_that_cannot_be_joined_end_it_with_2(kafka, streams):
    kafka.topic("in"), kafka.topic("wide", 2)
    process = streams("run", "app:joined")
    assert process.code == 2
    assert "repartition(" in process.err


def test_after_a_reset_it_starts_from_nothing_even_in_an_old_folder(kafka, streams, tmp_path):
    topic, out = kafka.topic("in"), kafka.topic("out")
    kafka.send(topic, [("k", "a")])
    running = streams("run", "app:topology", state_dir="elsewhere")
    kafka.await_records(out, 1)
    refused = streams("reset", "app:topology", "--yes")
    assert (refused.code, "stop them first" in refused.err) == (1, True)
    stop(running)

    unasked = streams("reset", "app:topology", state_dir="elsewhere")
    assert (unasked.code, "add --yes" in unasked.err) == (2, True)
    assert "counts-changelog" in unasked.err
    assert kafka.partitions(f"{kafka.name}-counts-changelog")

    done = streams("reset", "app:topology", "--yes", "--json")
    assert done.code == 0, done.err
    facts = json.loads(done.out)
    assert (len(facts["topics"]), facts["folder"], facts["applied"]) == (2, None, True)
    wait_until(lambda: not any(map(kafka.partitions, facts["topics"])))

    again = streams("run", "app:topology", state_dir="elsewhere")
    assert kafka.await_records(out, 2) == [("a", 1), ("a", 1)]
    stop(again)
    assert streams("reset", "app:topology", "--yes", state_dir="elsewhere").code == 0
    assert not (tmp_path / "elsewhere" / kafka.name / "stores").exists()


def test_a_check_prints_its_verdicts_and_ends_with_1_for_a_refusal(kafka, streams):
    topic = kafka.topic("in")
    passed, refused = streams("check", "app:topology"), streams("check", "app:joined", "--json")
    assert (passed.code, passed.err) == (0, "")
    assert [" ".join(line.split()) for line in passed.out.splitlines()] == [
        "KIND NAME VERDICT DETAIL",
        f"source {topic} starts empty it is read from its oldest record",
        f"topic {kafka.name}-counts-repartition starts empty",
        "store counts starts empty",
        "",
        "Nothing is refused, and no instance is running.",
    ]
    assert refused.code == 1
    report = json.loads(refused.out)
    assert (report["deploy"], report["instances"]) == ("refused", 0)
    assert {it["name"]: it["verdict"] for it in report["findings"]} == {
        topic: "starts empty",
        f"{kafka.name}-wide": "refused",
        f"{kafka.name}-wide-table": "starts empty",
    }


@pytest.mark.parametrize("arguments", ["reset app:app -y", "check app:app"])
def test_a_command_that_cannot_reach_kafka_says_why(command, arguments):
    address = f"127.0.0.1:{reserve_port()}"
    process = command.run("streams", *arguments.split(), kafka_bootstrap_servers=address)
    assert process.code == 1
    assert f"nakadipy: cannot reach Kafka at {address}" in process.err


@pytest.mark.parametrize(
    ("arguments", "settings", "advice"),
    [
        ("run app:topology", {}, "give --application-id, or NAKADION_APPLICATION_ID"),
        ("reset app:topology --application-id a/b", {}, "ASCII letters"),
        ("run app:app --application-id other", {}, "leave out --application-id"),
        ("run app:app", {"kafka_lingre_ms": 5}, 'No such configuration property: "lingre.ms"'),
    ],
)
def test_bad_settings_end_it_with_2_and_advice(command, arguments, settings, advice):
    nowhere = f"127.0.0.1:{reserve_port()}"
    process = command.run(
        "streams", *arguments.split(), kafka_bootstrap_servers=nowhere, **settings
    )
    assert process.code == 2
    assert advice in process.err


@pytest.mark.parametrize("verb", ["run", "check", "reset", "describe"])
def test_a_command_names_the_missing_extra(command, verb):
    script = WITHOUT_EXTRA + "from nakadipy.cli import main; main()"
    process = command.run("-c", script, "streams", verb, "app:topology", program=sys.executable)
    assert process.code == 2
    assert "pip install '.[kafka]'" in process.err


def test_only_the_app_needs_the_extra(command):
    script = """
from nakadipy import KafkaSettings, StreamsAppSettings
from nakadipy.streams import StreamsBuilder
from nakadipy.testing import TopologyTestDriver

builder = StreamsBuilder()
builder.stream("in").group_by_key().count(name="counts")
with TopologyTestDriver(builder.build()) as driver:
    driver.send("in", "k", 1)
    print(driver.kv_store("counts").get("k"))
from nakadipy.streams import StreamsApp
"""
    process = command.run("-c", WITHOUT_EXTRA + script, program=sys.executable)
    assert process.out == "1\n"
    assert "needs nakadipy's `kafka` extra" in process.err.splitlines()[-1]
