"""Changelogs, upgrades, failing backends, and the space that a store takes."""

import itertools
from contextlib import closing
from dataclasses import dataclass

import pytest

from nakadipy.streams import (
    JoinWindow,
    ProcessingError,
    Session,
    Sliding,
    StateError,
    StreamsBuilder,
    TopologyError,
    Tumbling,
    key_value_store,
    session_store,
    window_store,
)
from nakadipy.streams.state import task_state
from nakadipy.streams.state.backend import MemoryBackend
from tests.helpers.stores import Bench, Database, SqliteBackend
from tests.helpers.streams import ms, pairs

TENS = Tumbling(ms(10), grace=ms(5))
SIZES = {"window_size": ms(10), "retention": ms(100)}
KINDS = {
    "key-value": (lambda **options: key_value_store("s", **options), ()),
    "window": (lambda **options: window_store("s", **SIZES, **options), (0,)),
    "duplicates": (lambda **options: window_store("s", duplicates=True, **SIZES, **options), (0,)),
    "session": (lambda **options: session_store("s", retention=ms(100), **options), (0, 0)),
}


@pytest.fixture
def database():
    with closing(Database()) as database:
        yield database


def eight(*numbers):
    return b"".join(number.to_bytes(8) for number in numbers)


def logged(driver):
    return [(message.key, message.value) for message in driver.read_raw("s-changelog")]


@pytest.mark.parametrize(
    ("kind", "times", "expected"),
    [
        ("key-value", (), (b"k", b"\x01" + eight(7) + b"2")),
        ("window", (3,), (b"k" + eight(3, 0), b"\x11" + eight(7) + b"2")),
        ("session", (3, 5), (b"k" + eight(5, 3), b"\x21" + eight(5) + b"2")),
    ],
)
def test_a_commit_logs_the_last_value_of_each_key_in_format_1(drive, kind, times, expected):
    bench = Bench(drive, KINDS[kind][0]())
    bench.put(("k", 1, *times), ("k", 2, *times), at=7)
    assert logged(bench.driver) == []
    bench.driver.commit()
    assert logged(bench.driver) == [expected]


def test_an_expired_entry_is_deleted_from_the_changelog_too(drive):
    bench = Bench(drive, key_value_store("s", ttl=ms(10)))
    bench.put(("k", 1))
    bench.driver.restart()
    bench.scan(at=10)
    bench.driver.commit()
    assert logged(bench.driver) == [(b"k", b"\x01" + eight(0) + b"1"), (b"k", None)]


@pytest.mark.parametrize(
    ("backend", "keep_folder", "expected"),
    [("memory", True, []), ("rocksdb", False, []), ("rocksdb", True, [("k", 1)])],
)
def test_without_a_changelog_only_the_backend_remembers(drive, backend, keep_folder, expected):
    bench = Bench(drive, key_value_store("s", backend=backend, changelog=False))
    bench.put(("k", 1))
    bench.driver.restart(keep_folder=keep_folder)
    assert bench.scan() == expected


@pytest.mark.parametrize(
    ("changelog", "expected"),
    [(True, {}), (False, None), ({"segment.ms": 60_000}, {"segment.ms": "60000"})],
)
def test_a_spec_has_the_settings_of_its_changelog(changelog, expected):
    assert key_value_store("s", changelog=changelog).changelog == expected


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: key_value_store("s", changelog="compact"), "a dict of its topic's settings"),
        (lambda: key_value_store("s", backend="redis"), "rocksdb"),
        (lambda: key_value_store("s", backend=lambda name: None), "store_name, partition"),
        (lambda: key_value_store("s", ttl=5), "timedelta"),
        (lambda: window_store("s", window_size=ms(2), retention=ms(1)), "must cover the window"),
    ],
)
def test_a_wrong_option_fails_while_building(make, message):
    with pytest.raises(TopologyError, match=message):
        make()


@pytest.mark.parametrize("keep_folder", [False, True])
@pytest.mark.parametrize(("before", "after"), list(itertools.permutations(KINDS, 2)))
def test_a_store_that_has_changed_its_kind_is_refused(drive, before, after, keep_folder):
    make, times = KINDS[before]
    backend = "rocksdb" if keep_folder else "memory"
    bench = Bench(drive, make(backend=backend))
    bench.put(("a key as long as any window's", 1, *times))
    changed = bench.topology(KINDS[after][0](backend=backend))
    with pytest.raises(StateError, match=r"store 's' was written .* rename"):
        bench.driver.restart(changed, keep_folder=keep_folder)


@pytest.mark.parametrize(
    ("key", "value"), [(b"Mformat", b"key-value 2"), (b"Dk", b"\x02" + eight(0) + b"1")]
)
def test_a_later_format_is_refused(drive, database, key, value):
    database.open("s", 0).write({key: value})
    with pytest.raises(StateError, match="If a later nakadipy wrote it, upgrade"):
        Bench(drive, key_value_store("s", backend=database.open)).get("k")


def test_state_that_the_new_serde_cannot_read_is_a_state_error(drive, database, logs):
    """The store has no record of its serdes, like those of the first release, and so it opens."""
    database.open("s", 0).write({b"Dk": b"\x01" + eight(0) + b'"text"'})
    bench = Bench(drive, key_value_store("s", value_serde="long", backend=database.open))
    assert len(logs.saying("a store may have been written with other serdes")) == 1
    with pytest.raises(StateError, match="Go back to the serde that wrote it"):
        bench.get("k")


def test_a_value_that_could_not_be_read_back_is_refused_at_the_put(drive):
    @dataclass
    class Total:
        cents: int

    with pytest.raises(ProcessingError, match=r"Expected `int`, got `float` - at `\$.cents`"):
        Bench(drive, key_value_store("s", value_serde=Total)).put(("k", Total(0.5)))


def test_a_value_that_reads_as_null_can_be_deleted(drive, database):
    database.open("s", 0).write({b"Dk": b"\x01" + eight(0) + b"null"})
    bench = Bench(drive, key_value_store("s", backend=database.open))
    bench.do(lambda store: store.delete("k"))
    assert bench.scan() == []


def test_an_unfinished_scan_does_not_keep_rocksdb_from_reopening(drive):
    bench = Bench(drive, key_value_store("s", backend="rocksdb"))
    bench.put(*((f"{number:03}", number) for number in range(300)))
    bench.driver.commit()
    unfinished = bench.driver.kv_store("s").all()
    next(unfinished)
    bench.driver.restart(keep_folder=True)
    assert bench.get("299") == 299
    with pytest.raises(StateError, match="closed"):
        list(unfinished)


@pytest.mark.parametrize("method", ["get", "scan", "write"])
def test_a_failing_backend_is_never_skipped(drive, database, monkeypatch, method):
    def fail(*arguments):
        raise ConnectionError("down")

    builder = StreamsBuilder(on_processing_error="skip")
    counted = builder.stream("in").group_by_key().windowed_by(TENS)
    counted.count(name="s", backend=database.open)
    driver = drive(builder)
    monkeypatch.setattr(SqliteBackend, method, fail)
    with pytest.raises(StateError, match=r"backend of store 's' failed: ConnectionError\('down'\)"):
        driver.send("in", "k", 1, timestamp_ms=50)


def test_a_backend_that_cannot_be_opened_is_a_state_error(drive):
    with pytest.raises(StateError, match="backend of store 's' failed: ZeroDivisionError"):
        Bench(drive, key_value_store("s", backend=lambda name, partition: 1 / 0))


def test_a_central_store_is_written_before_the_commit_and_a_logged_one_after(drive, database):
    written = []

    class Recording(SqliteBackend):
        def write(self, changes):
            written.append(self._part)

    def backend(name, partition):
        return Recording(database.connection, name)

    builder = StreamsBuilder()
    grouped = builder.stream("in").group_by_key()
    grouped.count(name="logged", backend=backend)
    grouped.count(name="central", backend=backend, changelog=False)
    driver = drive(builder, auto_commit=False)
    written.clear()
    driver.send("in", "k", 1)
    assert written == []
    driver.commit()
    assert written == ["central", "logged"]


def test_a_new_instance_finds_in_a_central_store_only_what_was_committed(builder, drive, database):
    counts = builder.stream("in").group_by_key().count(backend=database.open, changelog=False)
    counts.to_stream().to("out")
    crashing = drive(builder, auto_commit=False)
    crashing.send("in", "k", "committed")
    crashing.commit()
    crashing.send("in", "k", "lost")
    crashing.close()
    successor = drive(builder)
    successor.send("in", "k", "again")
    assert pairs(successor) == [("k", 2)]


def windowed(window):
    return lambda stream, other, **o: stream.group_by_key().windowed_by(window).count(**o)


@pytest.mark.parametrize(
    "step",
    [
        lambda stream, other, **options: stream.group_by_key().count(ttl=ms(20), **options),
        windowed(TENS),
        windowed(Sliding(ms(10), grace=ms(5))),
        windowed(Session(ms(10), grace=ms(5))),
        lambda stream, other, **options: stream.outer_join(
            other, lambda left, right: 1, window=JoinWindow(ms(10), grace=ms(5)), **options
        ),
    ],
    ids=["ttl", "tumbling", "sliding", "session", "join"],
)
def test_what_expires_leaves_the_backend(builder, drive, database, step):
    step(builder.stream("in"), builder.stream("other"), backend=database.open)
    driver = drive(builder)
    sizes = []
    for time in range(600):
        driver.send("in", f"key-{time // 2}", 1, timestamp_ms=time)
        if time % 100 == 99:
            sizes.append(database.size())
            driver.restart()
    assert sizes == [sizes[0]] * 6
    assert sizes[0] < 200


def test_a_ttl_that_is_added_later_frees_the_older_entries_too(drive, database):
    bench = Bench(drive, key_value_store("s", backend=database.open))
    bench.put(*((str(number), number) for number in range(50)))
    bench.driver.restart(bench.topology(key_value_store("s", backend=database.open, ttl=ms(10))))
    bench.scan(at=10)
    bench.driver.commit()
    assert database.size() < 5


def test_the_moves_of_a_session_between_two_commits_do_not_reach_the_backend(
    builder, drive, database, monkeypatch
):
    sessions = builder.stream("in").group_by_key().windowed_by(Session(ms(1000), grace=ms(0)))
    sessions.count(backend=database.open)
    driver, sizes = drive(builder, auto_commit=False), []
    monkeypatch.setattr(SqliteBackend, "write", lambda self, changes: sizes.append(len(changes)))
    for time in range(100):
        driver.send("in", "k", 1, timestamp_ms=time)
    driver.commit()
    assert sum(sizes) < 10


@pytest.mark.parametrize("kind", ["key-value", "window", "session"])
def test_what_expires_at_once_is_deleted_over_several_commits(drive, monkeypatch, kind):
    monkeypatch.setattr(task_state, "_EXPIRED_IN_A_COMMIT", 10)
    batches = []

    class Counting(MemoryBackend):
        def write(self, changes):
            batches.append(len(changes))
            super().write(changes)

    backend, (make, times) = Counting(), KINDS[kind]
    ttl = {"ttl": ms(100)} if kind == "key-value" else {}
    bench = Bench(drive, make(backend=lambda *_: backend, **ttl))
    bench.put(*((f"k{number}", 1, *times) for number in range(200)))
    bench.driver.commit()
    batches.clear()
    bench.put(("new", 1, *(1000 for _ in times)), at=1000)
    bench.driver.commit()
    assert max(batches) < 40
    assert len(list(backend.scan(b"D", b"E", False))) == 1
