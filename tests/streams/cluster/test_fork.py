"""A process that forks while its application runs, as multiprocessing and some servers do."""

import json
import os
import signal
import sys
from contextlib import closing

import pytest

from nakadipy.streams import StateError
from nakadipy.streams.cluster.folder import StateFolder
from tests.helpers.waiting import wait_until

PROGRAM = """
    import json, os, signal, sys, time
    from pathlib import Path

    from nakadipy.streams import AppState, StreamsApp, StreamsBuilder

    def report(name, **facts):
        Path("unfinished").write_text(json.dumps(facts))
        Path("unfinished").rename(name)

    def error_of(call):
        try:
            call()
        except Exception as error:
            return f"{type(error).__name__}: {error}"

    def await_count(count):
        while app.state is not AppState.RUNNING or counts.get("k") != count:
            assert not app.join(0.01)

    name, source, child_does = sys.argv[1:]
    builder = StreamsBuilder()
    builder.stream(source).group_by_key().count(name="counts")
    with StreamsApp(name, builder.build()) as app:
        counts = app.kv_store("counts")
        await_count(1)
        if not (child := os.fork()):
            signal.alarm(60)  # so that it ends whatever becomes of the test
            if child_does == "stay":
                report("child.json", pid=os.getpid())
                signal.pause()
            health, calls = app.health(), [lambda: counts.get("k"), app.remote_instances]
            report(
                "child.json",
                health=[health.live, health.ready, health.consuming, app.is_running, app.state],
                errors=[error_of(call) for call in (*calls, app.clean_up, app.join)],
                ends=[app.stop(), app.close()],
            )
            sys.exit()  # through the `with` block, and the interpreter's own clean-up
        report("parent.json", child_code=os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        await_count(2)
        metrics = app.metrics()
        report("end.json", undisturbed=[metrics.rebalances, metrics.lost_commits])
"""


@pytest.fixture
def fork(command, kafka):
    """Starts the program, and returns its process and its input topic."""

    def start(child_does):
        kafka.send(source := kafka.topic("in"), [("k", 1)])
        command.write("app.py", PROGRAM)
        settings = {"kafka_bootstrap_servers": kafka.address, "state_dir": command.folder / "state"}
        arguments = "app.py", kafka.name, source, child_does
        return command.start(*arguments, program=sys.executable, **settings), source

    return start


def report_in(path):
    wait_until(path.exists, timeout=60)
    return json.loads(path.read_text())


def lock_and_unlock(state_dir, application_id):
    with closing(StateFolder(state_dir, application_id)) as folder:
        folder.open()


def test_a_forked_child_is_not_healthy_and_its_end_leaves_the_parent_alone(fork, kafka, tmp_path):
    parent, source = fork("end")
    child = report_in(tmp_path / "child.json")
    assert child["health"] == [False, False, False, False, "not_running"]
    kinds = [error.partition(":")[0] for error in child["errors"]]
    assert kinds == ["QueryError", "QueryError", "RuntimeError", "RuntimeError"]
    assert all("start it after the fork" in error for error in child["errors"])
    assert child["ends"] == [None, True]

    # After Python has finished, RocksDB joins threads that the child lacks, which can crash it.
    assert report_in(tmp_path / "parent.json")["child_code"] in (0, -signal.SIGSEGV)
    with pytest.raises(StateError, match="another instance is using"):
        lock_and_unlock(tmp_path / "state", kafka.name)
    kafka.send(source, [("k", 1)])
    assert report_in(tmp_path / "end.json") == {"undisturbed": [1, 0]}
    assert parent.code == 0, parent.err


def test_a_forked_child_does_not_keep_the_state_folder_locked(fork, kafka, tmp_path):
    parent, _ = fork("stay")
    child = report_in(tmp_path / "child.json")["pid"]
    try:
        with pytest.raises(StateError, match="another instance is using"):
            lock_and_unlock(tmp_path / "state", kafka.name)
        parent.popen.kill()
        assert parent.code == -signal.SIGKILL
        lock_and_unlock(tmp_path / "state", kafka.name)
    finally:
        os.kill(child, signal.SIGKILL)
