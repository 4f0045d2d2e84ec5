import json

import pytest

from nakadipy.cli.offsets import Partition, events_between
from nakadipy.cli.saved_files import exported, read_export
from nakadipy.errors import SettingsError
from nakadipy.model import Cursor
from nakadipy.resources import PartitionRange


def offset(position, timeline=1):
    return f"001-{timeline:04x}-{position:018d}"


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


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        (["--to", "end", "--dry-run"], 0, "skips 3 events"),
        (["--to", "end"], 2, "add --yes"),
        (["--to", offset(0), "--yes"], 2, "--partition orders:0"),
        (["--to", "9", "--partition", "orders:0", "--yes"], 2, "past the end"),
        (["--to", "end", "--partition", "orders:7", "--yes"], 2, "no partition orders:7"),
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


@pytest.mark.parametrize(
    ("start", "end", "events"),
    [
        (offset(15), "BEGIN", -6),
        (offset(2), offset(19), 10),
        (offset(15), offset(3, timeline=2), None),
        (offset(1, timeline=2), offset(3, timeline=2), 2),
        (None, offset(19), None),
    ],
)
def test_only_events_that_exist_in_one_timeline_are_counted(start, end, events):
    assert events_between(start, end, PartitionRange("0", offset(10), offset(19))) == events


def test_the_offset_just_before_the_oldest_event_has_not_expired():
    partition = Partition("orders", PartitionRange("0", offset(10), offset(19)), None, "end")
    assert [partition.has_expired(offset(n)) for n in (8, 9)] == [True, False]
