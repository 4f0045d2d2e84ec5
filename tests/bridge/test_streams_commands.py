"""The `streams` commands on a topology with a `NakadiSource`."""

import json
from datetime import UTC, datetime, timedelta

from tests.helpers.waiting import wait_until

APP = """
    import os
    from nakadipy.bridge import NakadiSource
    from nakadipy.streams import StreamsBuilder

    topology = StreamsBuilder()
    counts = topology.stream(NakadiSource(key="n")).group_by_key().count(name="counts")
    counts.to_stream().to(os.environ["OUT"], value_serde="json")
"""


def test_two_processes_count_each_event_once_and_a_reset_chooses_a_place_in_the_copy(
    site, kafka, command
):
    def streams(verb, *more):
        settings = site.values(subscription_id="", event_types=site.name, application_id=kafka.name)
        return command.start("streams", verb, "app:topology", *more, env={"OUT": out}, **settings)

    def counts_after(results, *options):
        running = streams("run", *options)
        wait_until(lambda: running.popen.poll() or len(kafka.messages(out)) >= results, 90, 0.2)
        running.popen.terminate()
        assert running.code == 0, running.err
        shown = streams("show", "counts")
        assert shown.code == 0, shown.err
        return {it["key"]: it["value"] for it in map(json.loads, shown.out.splitlines())}

    command.write("app.py", APP)
    out, now = kafka.topic("out"), datetime.now(UTC)
    site.create(partitions=2, category="business")
    for hours in (3, 1):
        metadata = {"occurred_at": (now - timedelta(hours=hours)).isoformat()}
        site.publish([{"n": n, "metadata": metadata} for n in range(4)], partition="0")
    assert counts_after(8, "--processes", "2") == dict.fromkeys("0123", 2)
    reset = streams("reset", "--to", "2h", "--yes")
    assert reset.code == 0, reset.err
    assert counts_after(12) == dict.fromkeys("0123", 1)
