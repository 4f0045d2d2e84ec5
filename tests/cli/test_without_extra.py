"""The commands of an installation that lacks the `kafka` extra."""

import sys

import pytest

MAIN = """
import sys
sys.modules.update(dict.fromkeys(["confluent_kafka", "filelock", "rocksdict"]))
from nakadipy.cli import main
main()
"""


@pytest.fixture
def run(command):
    command.write("bridged.py", "from nakadipy.bridge import Bridge\n")
    command.write("events.jsonl", '{"customer": "ada"}\n')
    command.write(
        "flows.py",
        """
        from nakadipy.bridge import NakadiSink, NakadiSource
        from nakadipy.streams import StreamsBuilder

        builder = StreamsBuilder()
        builder.stream(NakadiSource("orders", key="customer")).to(NakadiSink("copies"))

        def application():
            from nakadipy.streams import StreamsApp
        """,
    )
    return lambda line, **settings: command.run(
        "-c", MAIN, *line.split(), program=sys.executable, **settings
    )


@pytest.mark.parametrize(
    "line",
    [
        "bridge",
        "bridge replay --to begin",
        "streams run flows:builder",
        "streams reset flows:builder",
        "streams describe flows:application",
        "run bridged:handler",
    ],
)
def test_what_needs_the_extra_says_so_in_one_line(run, line):
    process = run(line)
    assert (process.code, process.err) == (
        2,
        "nakadipy: running on Kafka needs nakadipy's `kafka` extra, for confluent_kafka, filelock, "
        "rocksdict: pip install '.[kafka]' in its checkout, "
        "or put [kafka] after the wheel's path\n",
    )


def test_check_names_the_extra_if_kafka_is_set(run):
    process = run("check", kafka_bootstrap_servers="127.0.0.1:1")
    assert process.code == 2
    assert "needs nakadipy's `kafka` extra" in process.out
    assert "remedy   pip install '.[kafka]'" in process.out


def test_a_topology_from_nakadi_to_nakadi_runs_over_a_file(run):
    process = run("streams run flows:builder --local events.jsonl")
    assert process.code == 0
    assert process.out.startswith('{"topic":"copies","key":"ada","value":{"customer":"ada"}')


def test_a_wrong_name_draws_the_topologies_of_the_module(run):
    process = run("streams describe flows:topology")
    assert process.code == 2
    assert "flows has nothing called topology; did you mean builder?" in process.err


def test_bridges_need_no_rocksdb(command, kafka):
    command.write(
        "bridges.py",
        """
        import sys
        sys.modules.update(dict.fromkeys(["filelock", "rocksdict"]))
        from nakadipy.bridge import Bridge, ReverseBridge
        from nakadipy.cli import main
        main()
        """,
    )
    options = {"program": sys.executable, "kafka_bootstrap_servers": kafka.address}
    assert "NAKADION_NAKADI_HOST" in command.run("bridges.py", "bridge", **options).err
    assert f"{kafka.address} answers" in command.run("bridges.py", "check", **options).out
