import gzip
import json
from pathlib import Path

import pytest

from nakadipy import DeadLetter
from tests.helpers.handlers import Recorder
from tests.helpers.scripted import line, stream

APP = """
    from nakadipy import AfterBatchAction, Handler

    def strict(events, info):
        assert all(event["n"] % 2 for event in events), "even"
        return AfterBatchAction.CONTINUE

    async def show(events, info):
        print(info.cursor.offset[-1], *(event["n"] for event in events))
        return AfterBatchAction.CONTINUE

    def picky(events, info):
        assert events[0]["n"] != 2, "still bad"
        return AfterBatchAction.CONTINUE

    class Sizes(Handler[bytes]):
        def handle(self, events, info):
            print(len(events[0]))
            return AfterBatchAction.CONTINUE

    class Holding(Handler):
        def handle(self, events, info):
            self.info = info
            return AfterBatchAction.CONTINUE_NO_CHECKPOINT

    class Flushing(Holding):
        def on_stop(self):
            self.info.checkpoint()

    class FailingFlush(Holding):
        def on_stop(self):
            raise OSError("down")

    def stop(events, info):
        return AfterBatchAction.STOP
"""
DEAD = Path("dead-letters.jsonl")


@pytest.fixture
def app(command):
    command.write("app.py", APP)
    return command


@pytest.fixture
def letters(server, start):
    """A file with the events 0, 2 and 4, from a batch at offset 5."""
    server.streams.answer(stream(line(5, [{"n": n} for n in range(6)])))

    def strict(events, info):
        assert all(event["n"] % 2 for event in events)
        return Recorder().then

    start(strict, on_error="dead_letter", dead_letter_path=DEAD, handler_max_attempts=1)
    server.wait_for_commit(5)
    return DEAD.read_bytes()


def test_what_a_run_set_aside_is_replayed_with_one_command(app):
    app.write("events.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(6)))
    settings = {"on_error": "dead_letter", "handler_max_attempts": 1}
    assert app.run("run", "app:strict", "--local", "events.jsonl", **settings).code == 0
    before = DEAD.read_bytes()
    replay = app.run("replay", "app:show", dead_letter_path=DEAD)
    assert (replay.code, replay.out, DEAD.read_bytes()) == (0, "5 0\n5 2\n5 4\n", before)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode("utf-8-sig")),
        lambda text: json.dumps(list(map(json.loads, text.splitlines())), indent=2).encode(),
    ],
    ids=["utf-16 with blank lines", "gzip with a bom", "pretty array"],
)
def test_a_file_saved_by_other_tools_replays_alike(app, letters, resave):
    DEAD.write_bytes(resave(letters.decode()))
    replay = app.run("replay", "app:show", DEAD)
    assert (replay.code, replay.out) == (0, "5 0\n5 2\n5 4\n")


def test_letters_that_fail_again_are_kept_and_do_not_hold_up_the_rest(app, letters):
    replay = app.run("replay", "app:picky", DEAD, "--failed", "again.jsonl")
    assert replay.code == 1
    assert "2 handled, 1 failed, 0 unreadable" in replay.logs[-1]["error"]
    again = DeadLetter.from_json(Path("again.jsonl").read_bytes())
    assert (again.raw, again.index, again.cursor.offset) == (b'{"n":2}', 2, "5")
    assert "still bad" in again.error


@pytest.mark.parametrize("damage", [lambda first: first[:40], lambda first: b'{"n":1}'])
def test_a_damaged_line_is_named_and_the_rest_is_replayed(app, letters, damage):
    DEAD.write_bytes(damage(letters) + b"\n" + letters)
    replay = app.run("replay", "app:show", DEAD)
    assert (replay.code, replay.out) == (1, "5 0\n5 2\n5 4\n")
    assert "dead-letters.jsonl, line 1" in replay.logs[0]["error"]


@pytest.mark.parametrize(
    ("handler", "code", "outcome"),
    [
        ("Flushing", 0, '"handled": 3'),
        ("Holding", 1, "0 handled, 3 failed"),
        ("stop", 1, "before its end: 1 handled"),
    ],
)
def test_a_letter_counts_only_where_its_batch_would_be_committed(
    app, letters, handler, code, outcome
):
    replay = app.run("replay", f"app:{handler}", DEAD)
    assert replay.code == code
    assert outcome in replay.err


def test_held_letters_are_kept_if_the_last_flush_fails(app, letters):
    assert app.run("replay", "app:FailingFlush", DEAD, "--failed", "again.jsonl").code == 1
    assert len(Path("again.jsonl").read_bytes().splitlines()) == 3


def test_since_leaves_out_earlier_letters(app, letters):
    last = json.loads(letters.splitlines()[-1])["failed_at"]
    assert app.run("replay", "app:show", DEAD, "--since", last).out == "5 4\n"


def test_a_whole_line_is_replayed_once_it_is_repaired(app, server, start):
    server.streams.answer(stream(line(7, [{"n": 6}, {"n": 7}]).replace(b":7}", b":007}")))
    start(Recorder(), on_error="dead_letter", dead_letter_path=DEAD)
    server.wait_for_commit(7)
    assert "Repair the line" in app.run("replay", "app:show", DEAD).err
    DEAD.write_bytes(DEAD.read_bytes().replace(b":007}", b":7}"))
    assert app.run("replay", "app:show", DEAD).out == "7 6 7\n"


def test_an_event_type_takes_letters_of_any_size_and_gives_them_back(app, nakadi, orders, start):
    source = orders([1])
    nakadi.create_event_type("dead", partitions=4)
    nakadi.publish("orders", [{"n": "\\" * 499_495}])
    policy = {"on_error": "dead_letter", "dead_letter_event_type": "dead"}
    start(Recorder(then=ValueError()), handler_max_attempts=1, **policy, **source.where)
    source.wait_until_committed()
    replay = app.run("replay", "app:Sizes", "--event-type", "dead", nakadi_host=nakadi.url)
    assert (replay.code, sorted(map(int, replay.out.split()))) == (0, [7, 998_998])
    nakadi._broker.delete_event_type("dead")  # refused if a subscription was left behind


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ((), "name a file"),
        (("missing.jsonl",), "cannot open missing.jsonl"),
        ((DEAD, "--failed", DEAD), "--failed names the file that is being replayed"),
    ],
)
def test_bad_usage_is_explained(app, arguments, complaint):
    replay = app.run("replay", "app:show", *arguments)
    assert replay.code == 2
    assert complaint in replay.err
