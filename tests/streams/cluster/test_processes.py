"""`streams run --processes`: several instances under one parent."""

import json
import os
import signal
import urllib.error
import urllib.request
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dev.kafka_broker import reserve_port
from tests.helpers.waiting import wait_until

APP = """
    import os
    from prometheus_client import Counter
    from nakadipy.streams import StreamsApp, StreamsBuilder

    name, seen = os.environ["NAME"], Counter("words", "Words seen.")
    topology = StreamsBuilder()
    words = topology.stream(f"{name}-in").map_values(str.lower).peek(lambda _: seen.inc())
    words.group_by(lambda word: word).count(name="counts").to_stream().to(f"{name}-out")
    app = StreamsApp(name, topology.build())

    unlogged = StreamsBuilder()
    unlogged.stream("in").group_by_key().count(name="counts", changelog=False)
"""
WORDS = [(str(n), f"word-{n % 20}") for n in range(2000)]


class Run:
    """One start of the command."""

    def __init__(self, command, kafka, count, target="app:topology", **settings):
        self.count, self.port = count, reserve_port()
        self.process = command.start(
            *("streams", "run", target, "--processes", count),
            env={"NAME": kafka.name},
            kafka_bootstrap_servers=kafka.address,
            application_id=kafka.name,
            metrics_host="127.0.0.1",
            metrics_port=self.port,
            **settings,
        )

    @property
    def pids(self):
        return [line["pid"] for line in self.process.logs if line["event"] == "process started"]

    def get(self, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=20) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.status, error.read().decode()
        except OSError:
            return None, ""

    def by_process(self, name):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return {it.labels.get("process"): it.value for it in samples if it.name == name}

    def await_tasks(self):
        def is_shared():
            assert self.process.popen.poll() is None, self.process.err
            tasks = self.by_process("nakadipy_streams_active_tasks")
            return list(tasks.values()) == [8 / self.count] * self.count

        wait_until(is_shared, timeout=90, every=0.1)
        return self

    def stop(self):
        self.process.popen.terminate()
        assert self.process.code == 0, self.process.err


def is_alive(pid):
    """An orphan can stay a zombie for ever in a container."""
    try:
        return "(zombie)" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.fixture
def run(command, kafka):
    command.write("app.py", APP)
    kafka.topic("in", 4), kafka.topic("out")
    return lambda count, **options: Run(command, kafka, count, **options)


def test_from_one_process_to_two_and_back_every_record_counts_once(kafka, run, tmp_path):
    folder, ids = tmp_path / "nakadipy-state" / kafka.name, []
    for turn, count in enumerate((1, 2, 2, 1), 1):
        kafka.send(f"{kafka.name}-in", WORDS)
        running = run(count).await_tasks()
        results = kafka.await_records(f"{kafka.name}-out", turn * len(WORDS))
        running.stop()
        ids.append([path.read_text() for path in sorted(folder.rglob("instance.json"))])
    assert Counter(word for word, _ in results) == dict(results)
    assert set(dict(results).values()) == {400}
    first, second = ids[1]
    assert first != second
    assert ids == [[first], [first, second], [first, second], [first]]


def test_one_port_shows_all_and_a_signal_to_all_lets_each_commit(kafka, run, command, tmp_path):
    running = run(2, target="app:app", commit_interval_ms=20_000).await_tasks()
    kafka.send(f"{kafka.name}-in", WORDS)
    wait_until(lambda: sum(running.by_process("words_total").values()) >= len(WORDS), every=0.1)
    assert running.by_process("words_total").keys() == {"0", "1"}
    status, body = running.get("/health/ready")
    names = [client["name"] for client in json.loads(body)["clients"]]
    assert (status, names) == (200, [f"{kafka.name}/0", f"{kafka.name}/1"])
    for pid in (running.process.popen.pid, *running.pids):  # as Ctrl-C does
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGINT)
    assert running.process.code == 0, running.process.err
    assert kafka.committed(kafka.name, f"{kafka.name}-in") == kafka.end(f"{kafka.name}-in")
    where = {"kafka_bootstrap_servers": kafka.address, "env": {"NAME": kafka.name}}
    assert command.run("streams", "reset", "app:app", "--yes", **where).code == 0
    assert list((tmp_path / "nakadipy-state").rglob("stores")) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_the_end_of_one_child_stops_the_other_in_good_order_and_is_an_error(run, number):
    running = run(2).await_tasks()
    os.kill(running.pids[1], number)
    assert running.process.code == 1
    logs = running.process.logs
    assert [line["process"] for line in logs if line["level"] == "error"] == [1]
    assert 0 in [line["process"] for line in logs if line.get("new") == "not_running"]


def test_a_failing_step_ends_all(kafka, run):
    kafka.send(f"{kafka.name}-in", [("k", 5)])
    process = run(2).process
    assert (process.code, "app.py:8: map-values-1 failed" in process.err) == (1, True)


def test_a_frozen_child_fails_the_probe_and_none_outlives_a_killed_parent(run):
    running = run(2, max_handler_secs=3).await_tasks()
    pids = running.pids
    assert all(map(is_alive, pids))
    os.kill(pids[0], signal.SIGSTOP)
    wait_until(lambda: "has not reported" in running.get("/health/live")[1], every=0.1)
    assert running.get("/health/live")[0] == 503
    running.process.popen.kill()
    wait_until(lambda: not any(map(is_alive, pids)), every=0.1)


def test_a_signal_while_the_children_start_is_no_error(run):
    running = run(2)
    wait_until(lambda: len(running.pids) == 2, timeout=60)
    for pid in (running.process.popen.pid, *running.pids):
        os.kill(pid, signal.SIGTERM)
    assert running.process.code == 0, running.process.err


def test_all_that_cannot_be_divided_is_refused_at_once(run):
    settings = {"advertised_host": "here", "advertised_port": 1, "kafka_group_instance_id": "a"}
    process = run(2, target="app:unlogged", **settings).process
    assert process.code == 2
    for reason in ("'counts' has no changelog", "NAKADION_ADVERTISED_PORT", "group.instance.id"):
        assert reason in process.err


def test_a_run_over_files_has_one_process(command):
    process = command.run("streams", "run", "app:topology", "--local", "-", "--processes", "2")
    assert (process.code, "leave out --processes" in process.err) == (2, True)
