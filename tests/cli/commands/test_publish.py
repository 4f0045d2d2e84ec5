import json
import os

import pytest

from nakadipy.resources import EventTypeDefinition
from tests.helpers.scripted import line
from tests.helpers.waiting import wait_until


@pytest.fixture
def host(nakadi, admin):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    admin.event_types.create(
        EventTypeDefinition(
            name="orders", owning_application="shop", category="undefined", schema=schema
        )
    )
    return {"nakadi_host": nakadi.url}


def test_each_rejected_event_has_its_line(command, nakadi, host):
    events = [{"n": "bad" if n in (3, 1100) else n} for n in range(1200)]
    command.write("events", "\n" + "\n".join(map(json.dumps, events)))
    process = command.run("publish", "orders", "events", "--json", **host)
    *rejected, account = map(json.loads, process.out.splitlines())
    assert (process.code, [item["line"] for item in rejected]) == (1, [5, 1102])
    assert (account["published"], account["rejected"], account["error"]) == (1198, 2, None)
    assert nakadi.events("orders") == [event for event in events if event["n"] != "bad"]


def test_a_file_as_windows_saves_it_shows_progress(command, on_terminal, nakadi, host):
    text = json.dumps([{"n": 1}, {"n": 2}], indent=2).replace("\n", "\r\n")
    (command.folder / "events").write_bytes(text.encode("utf-16"))
    process, shown = on_terminal("publish", "orders", "events", **host)
    assert (process.code, process.out) == (0, "Published 2 events to orders; 0 rejected.\n")
    assert "events published" in shown


def test_a_saved_stream_gives_its_events_to_publish_and_to_a_local_run(command, nakadi, host):
    command.write("stream", (line(1, [{"n": 0}, {"n": 1}]) + line(1, []) + line(2)).decode())
    assert command.run("publish", "orders", "stream", **host).code == 0
    assert nakadi.events("orders") == [{"n": 0}, {"n": 1}, {"n": 2}]
    assert command.run("run", "app:show", "--local", "stream").out == "0\n1\n2\n"


def test_an_unreadable_record_ends_it_with_an_account(shell, host):
    process = shell("""printf '{"n":1}\\n{"n":}\\n{"n":3}' | nakadipy publish orders -""", **host)
    assert process.code == 1
    assert process.out.splitlines() == [
        "Published 1 event to orders; 0 rejected.",
        "Nothing after event 1, on line 1, was sent.",
    ]
    assert "standard input, line 2" in process.err


def test_a_slow_pipe_is_not_held_back_and_a_signal_ends_retries(command, shell, nakadi, host):
    os.mkfifo(command.folder / "pipe")
    process = shell("exec nakadipy publish orders - --json < pipe", **host)
    with (command.folder / "pipe").open("w") as pipe:
        print('{"n":1}', file=pipe, flush=True)
        wait_until(lambda: nakadi.events("orders"))
        nakadi.faults.fail_publishes(503, times=None)
        print('{"n":2}', file=pipe, flush=True)
        wait_until(lambda: "retrying" in process.err)
        process.popen.terminate()
        assert process.code == 1
    assert json.loads(process.out) == {
        "taken": 2,
        "published": 1,
        "rejected": 0,
        "unconfirmed": 1,
        "unconfirmed_lines": [2, 2],
        "last_line": 2,
        "error": "stopped by a signal",
    }
