"""One run names all that is missing or wrong."""

import re
import sys

import pytest

from nakadipy import SettingsError
from nakadipy.cli.preflight import bridge_replay_settings, bridge_settings
from nakadipy.cli.streams.on_kafka import load_app

FLOWS = """
from nakadipy.bridge import NakadiSink, NakadiSource
from nakadipy.streams import StreamsBuilder

builder = StreamsBuilder()
builder.stream(NakadiSource("orders")).to(NakadiSink("copies"))
"""
HOST = "NAKADION_NAKADI_HOST is not set"
BROKERS = "NAKADION_KAFKA_BOOTSTRAP_SERVERS is not set"


def gist(lines, expected):
    """Each line as the expected words in it, or whole if it has none."""
    known = re.compile("|".join(map(re.escape, expected)))
    return [found[0] if (found := known.search(line)) else line for line in lines]


def test_streams_run_gives_each_problem_one_line(command):
    command.write("flows.py", FLOWS)
    process = command.run(
        *("streams", "run", "flows:builder"),
        batch_limit="many",
        on_error="dead_letter",
        kafka_acks=1,
        kafka_sasl_pasword="s3cret",
        kafka_consumer_fetch_min_bytes="few",
        partitioner="absent:choose",
    )
    expected = [
        "nakadipy: invalid configuration:",
        BROKERS,
        "give --application-id",
        "NAKADION_BATCH_LIMIT='many'",
        HOST,
        "dead_letter needs a place",
        "NAKADION_KAFKA_ACKS cannot be changed",
        '"sasl.pasword"',
        '"fetch.min.bytes"',
        "NAKADION_PARTITIONER",
    ]
    assert (process.code, gist(process.err.splitlines(), expected)) == (2, expected)
    assert "s3cret" not in process.err


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        (lambda: load_app("from_nakadi:builder", "a/b"), [BROKERS, "ASCII letters"]),
        (lambda: bridge_settings({}, reverse=False), ["SUBSCRIPTION_ID is not", HOST, BROKERS]),
        (lambda: bridge_settings({}, reverse=True), [HOST, BROKERS, "name what to publish"]),
        (lambda: bridge_replay_settings(None), [HOST, "no subscription", BROKERS]),
        (lambda: bridge_replay_settings("7"), ["expected a UUID", HOST, BROKERS]),
    ],
    ids=["reset", "bridge", "reverse", "replay", "wrong-is-not-missing"],
)
def test_the_other_commands_name_all_that_they_need(command, monkeypatch, load, expected):
    command.write("from_nakadi.py", FLOWS)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SettingsError) as raised:
        load()
    assert gist(raised.value.problems, expected) == expected
