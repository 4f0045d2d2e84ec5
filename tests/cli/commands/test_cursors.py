import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from nakadipy.cli.saved_files import exported, read_export
from nakadipy.cli.times import moment_of
from nakadipy.errors import SettingsError
from nakadipy.model import Cursor
from tests.helpers.history import History, offset, publish_around_a_time
from tests.helpers.scripted import SUBSCRIPTION, problem


def test_a_reset_is_undone_by_an_export(command, nakadi, orders):
    subscription = orders([1, 2, 3], [4])
    nakadi.reset_cursors(subscription.id, {("orders", "0"): offset(0)})

    def run(*arguments):
        return command.run("cursors", *arguments, **subscription.where)

    (command.folder / "saved").write_bytes(run("export").out.replace("\n", "\r\n").encode("utf-16"))
    assert "replays 0 events and skips 3 events" in run("reset", "--to", "end", "--yes").out
    assert subscription.lag == 0
    plan = json.loads(run("restore", "saved", "--yes", "--json").out)
    assert [part["replayed"] for part in plan["partitions"]] == [2, 1]
    shown = json.loads(run("show", "--json").out)["cursors"]
    assert [item["unconsumed_events"] for item in shown] == [2, 1]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_an_export_to_a_full_disk_fails_in_one_line(shell, nakadi, orders):
    subscription = orders([1])
    nakadi.reset_cursors(subscription.id, {("orders", "0"): offset(0)})
    process = shell("nakadipy cursors export > /dev/full", **subscription.where)
    said = "nakadipy: the disk is full, so the output is incomplete; make room on it\n"
    assert (process.code, process.err) == (1, said)


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        (["--to", "end", "--dry-run"], 0, "skips 3 events"),
        (["--to", "end"], 2, "add --yes"),
        (["--to", offset(0), "--yes"], 2, "--partition orders:0"),
        (["--to", "9", "--partition", "orders:0", "--yes"], 2, "past the end"),
        (["--to", "end", "--partition", "orders:7", "--yes"], 2, "no partition orders:7"),
        (["--to", "end", "--event-type", "refunds", "--yes"], 2, "no event type refunds"),
        (["--to", "0", "--event-type", "orders", "--yes"], 2, "--partition orders:0"),
        (["--to", "2020-03-01T09:30", "--yes"], 2, "as in 2020-03-01T09:30:00+00:00"),
        (["--to", "2999-01-01T00:00Z", "--yes"], 2, "is in the future"),
        (["--to", "yesterday", "--yes"], 2, "a span such as"),
        (["--to", "24h", "--yes"], 2, "orders has the category undefined"),
    ],
)
def test_what_moves_nothing(command, nakadi, orders, options, code, said):
    subscription = orders([1, 2], [3])
    process = command.run("cursors", "reset", *options, **subscription.where)
    assert (process.code, nakadi.cursors(subscription.id)) == (code, {})
    assert said in process.out + process.err


@pytest.mark.parametrize(("answer", "code", "lag"), [("y", 0, 2), ("", 1, 3)])
def test_it_asks_and_then_does_only_what_it_showed(screen, orders, answer, code, lag):
    subscription = orders([1], [2])
    view = screen(
        "cursors", "reset", "--to", "end", "--partition", "orders:0", **subscription.where
    )
    view.wait_for("Go ahead?")
    subscription.publish([3])
    view.type(answer + "\n")
    assert (view.code, subscription.lag) == (code, lag)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"subscription_id": "other"}, "another subscription"),
        ({"version": 2, "cursors": {}}, "upgrade nakadipy"),
        ({"format": None}, "was not written by"),
        ({"cursors": [{}]}, "is damaged"),
    ],
)
def test_a_wrong_export_is_refused(tmp_path, change, said):
    fields = exported("ours", [Cursor("orders", "0", offset(1), "")])
    fields |= {"exported_at": None, "cursors": []} | change
    (tmp_path / "saved").write_text(json.dumps(fields))
    with pytest.raises(SettingsError, match=said):
        read_export(tmp_path / "saved", "ours")


@pytest.fixture
def history(server):
    """Each partition has the positions 10 to 19 left, of which 15 and later are in timeline 2."""
    made = History(server, *[[None] * 10] * 4, oldest=10, second_timeline=15)
    made.where = {"nakadi_host": server.url, "subscription_id": SUBSCRIPTION}
    return made


def shown(command, history):
    items = json.loads(command.run("cursors", "show", "--json", **history.where).out)["cursors"]
    return [(item["unconsumed_events"], item["expired"]) for item in items]


def test_nakadi_counts_the_events_that_are_left_also_across_timelines(command, history):
    history.commit(offset(8), offset(9), offset(12), offset(2, timeline=2))
    assert shown(command, history) == [(10, True), (10, False), (7, False), (2, False)]
    assert len(history.requests_for("cursor-distances")) == 1


def test_only_a_count_that_nakadi_cannot_give_is_unknown(command, history):
    history.commit(offset(12), offset(3, timeline=7))
    assert shown(command, history) == [(7, False), *[(None, False)] * 3]


def test_a_reset_needs_no_counts(command, history):
    history.instead["cursor-distances"] = problem(403)
    process = command.run("cursors", "reset", "--to", "begin", "--yes", **history.where)
    assert (process.code, "an unknown number of events" in process.out) == (0, True)
    assert history.reset_to == ["BEGIN"] * 4


def test_a_restore_moves_an_expired_offset_up_and_leaves_a_redrive_alone(command, history):
    history.commit(offset(8), offset(12))
    history.cursors.append(history.cursors[0] | {"event_type": "nakadi.dead.letter.redrive"})
    command.write("saved", command.run("cursors", "export", **history.where).out)
    process = command.run("cursors", "restore", "saved", "--yes", **history.where)
    assert "nakadi.dead.letter.redrive:0 stays where it is" in process.out
    assert history.reset_to == ["BEGIN", offset(12)]


def test_one_event_type_is_reset_to_a_time(command, nakadi, admin):
    time = publish_around_a_time(admin, "orders", before=3, after=2)
    nakadi.create_event_type("undated")
    subscription_id = nakadi.subscribe("orders", "undated")
    nakadi.publish("undated", [{}])
    admin.cursors.reset(subscription_id, "end")

    def reset(to):
        options = ("--to", to, "--event-type", "orders", "--yes")
        where = {"nakadi_host": nakadi.url, "subscription_id": subscription_id}
        return command.run("cursors", "reset", *options, **where).out

    assert "replays 2 events and skips 0" in reset(time.isoformat())
    assert nakadi.cursors(subscription_id) == {
        ("orders", "0"): offset(2),
        ("undated", "0"): offset(0),
    }
    assert "No earlier event is left in orders:0" in reset("24h")
    assert nakadi.lag(subscription_id) == 5


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5d", 129_600), ("2w", 1_209_600)]
)
def test_a_span_is_that_long_ago(text, seconds):
    earliest = datetime.now(UTC) - timedelta(seconds=seconds, milliseconds=1)
    assert earliest < moment_of(text) <= datetime.now(UTC) - timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2020-03-01t09:30z", datetime(2020, 3, 1, 9, 30, tzinfo=UTC)),
        ("2020-03-01 09:30:00.0019+01:00", datetime(2020, 3, 1, 8, 30, 0, 1000, tzinfo=UTC)),
        ("999999w", datetime(1970, 1, 1, tzinfo=UTC)),
        ("0001-01-01T00:00+14:00", datetime(1970, 1, 1, tzinfo=UTC)),
        *((text, None) for text in ("20200301", "-1", "-24h", offset(41), "")),
    ],
)
def test_what_is_read_as_a_time(text, moment):
    assert moment_of(text) == moment
