import signal
from pathlib import Path

import pytest

from tests.helpers.scripted import SUBSCRIPTION, line, problem, stream
from tests.helpers.waiting import wait_until


@pytest.fixture
def where(server):
    return {"nakadi_host": server.url, "subscription_id": SUBSCRIPTION}


@pytest.mark.parametrize(
    ("target", "code", "commits"), [("app:stop", 0, 1), ("app.py:stop", 0, 1), ("app:abort", 1, 0)]
)
def test_the_action_sets_the_exit_code(command, server, where, target, code, commits):
    server.streams.answer(stream(line(1)))
    process = command.run("run", target, **where)
    assert (process.code, len(server.committed)) == (code, commits)
    assert "Traceback" not in process.err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_lets_the_running_batch_finish_and_commit(command, server, where, number):
    server.streams.answer(stream(line(1) + line(2)))
    process = command.start("run", "app:gated", **where)
    wait_until(lambda: process.out)
    process.popen.send_signal(number)
    process.wait_for_log("stopping after the running batch")
    Path("go").touch()
    assert process.code == 0
    assert (process.out, server.committed) == ("handling 1\n", [("stream-1", "1")])


def test_a_second_signal_exits_although_the_handler_is_stuck(command, server, where):
    server.streams.answer(stream(line(1)))
    process = command.start("run", "app:gated", **where)
    wait_until(lambda: process.out)
    process.popen.send_signal(signal.SIGTERM)
    process.wait_for_log("stopping")
    process.popen.send_signal(signal.SIGINT)
    assert (process.code, process.out, server.committed) == (130, "handling 1\n", [])


def test_a_handlers_child_processes_can_be_terminated(command, server, where):
    command.write(
        "forking.py",
        """
        import multiprocessing, time
        from nakadipy import AfterBatchAction

        def handle(events, info):
            for _ in range(20):
                child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[5])
                child.start()
                child.terminate()
                child.join()
                print(child.exitcode)
            return AfterBatchAction.STOP
        """,
    )
    server.streams.answer(stream(line(1)))
    process = command.run("run", "forking:handle", **where)
    assert (process.code, process.out.split()) == (0, ["-15"] * 20)


def test_logs_are_json_with_no_line_per_batch(command, server, where):
    server.streams.answer(stream(*map(line, range(50))))
    process = command.start("run", "app:show", **where, batch_limt=5)
    server.commits.wait_for(50)
    process.popen.terminate()
    assert process.code == 0
    assert [entry["event"] for entry in process.logs] == [
        "NAKADION_BATCH_LIMT is not a setting, and is ignored; did you mean NAKADION_BATCH_LIMIT?",
        "stream opened",
        "stopping after the running batch; a second signal exits at once",
        "stream ended",
        "client stopped",
    ]
    assert process.out.split() == [str(n) for n in range(50)]


def test_an_expected_error_is_said_once_without_traceback_or_token(command, server, where):
    server.streams.answer(problem(403, "hunter2 may not read this"))
    options = ("--log-level", "debug")
    process = command.run("run", "app:show", *options, access_token_fixed="hunter2", **where)
    assert process.code == 1
    (error,) = [entry for entry in process.logs if entry["level"] == "error"]
    assert "HTTP 403: *** may not read this" in error["error"]
    assert "Traceback" not in process.err
    assert "hunter2" not in process.err


def test_a_handlers_exception_prints_its_own_traceback(command, server, where):
    server.streams.answer(stream(line(1, [{"text": "boom"}])))
    process = command.run("run", "app:fail", handler_max_attempts=2, **where)
    assert (process.code, process.err.count("Traceback")) == (1, 1)
    _, frame, *_, last = process.logs[-1]["exception"].split("\n")
    assert frame.endswith("in fail")
    assert last == "ValueError: boom"


def test_on_a_terminal_logs_are_text_and_events_cannot_drive_it(on_terminal, server, where):
    server.streams.answer(stream(line(1, [{"text": "\x1b]0;owned\x07"}])))
    process, shown = on_terminal("run", "app:fail", handler_max_attempts=1, **where)
    assert process.code == 1
    assert '"event"' not in shown
    assert "\r\nValueError: \\x1b]0;owned\\x07" in shown
    assert "\x1b]" not in shown


def test_a_missing_host_is_bad_configuration(command):
    process = command.run("run", "app:show", batch_limit="many")
    assert process.code == 2
    assert "NAKADION_NAKADI_HOST is not set" in process.err
    assert "NAKADION_BATCH_LIMIT='many'" in process.err
    assert "Traceback" not in process.err


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ("app", "MODULE:HANDLER"),
        ("ap:show", "there is no module ap"),
        ("app:Typd", "did you mean Typed?"),
        ("app:Orders", "did you mean show or stop or abort or fail or gated or Typed or Holding"),
        ("app:Numbered", "Numbered is not a Handler"),
        ("app:time", "neither a Handler nor a function"),
    ],
)
def test_a_wrong_target_is_bad_usage(command, where, target, complaint):
    process = command.run("run", target, **where)
    assert process.code == 2
    assert complaint in process.err
    assert "Traceback" not in process.err


def test_a_module_that_fails_to_import_shows_where(command, where):
    command.write("broken.py", "import a_missing_library\n")
    process = command.run("run", "broken:handler", **where)
    assert process.code == 1
    assert 'broken.py", line 1' in process.logs[-1]["exception"].splitlines()[1]


def test_a_run_until_caught_up_ends_by_itself(command, orders):
    source = orders(range(3))
    process = command.run("run", "app:show", "--until-caught-up", batch_limit=10, **source.where)
    assert (process.code, process.out, source.lag) == (0, "0\n1\n2\n", 0)


def test_a_run_until_caught_up_fails_if_the_handler_commits_nothing(command, orders):
    process = command.run("run", "app:Holding", "--until-caught-up", **orders([1]).where)
    assert process.code == 1
    assert "call info.checkpoint() from on_stop" in process.logs[-1]["error"]


def test_a_signal_before_it_has_caught_up_is_an_ordinary_stop(command, orders):
    source = orders([1, 2])
    process = command.start("run", "app:gated", "--until-caught-up", **source.where)
    wait_until(lambda: process.out)
    process.popen.send_signal(signal.SIGTERM)
    process.wait_for_log("stopping after the running batch")
    Path("go").touch()
    assert (process.code, source.lag) == (0, 1)
