"""The contract of each kind of store, on every backend and wherever its entries are."""

from contextlib import closing

import pytest

from nakadipy.streams import (
    ProcessingError,
    Windowed,
    key_value_store,
    session_store,
    window_store,
)
from tests.helpers.stores import Bench, Database
from tests.helpers.streams import ms

AWKWARD = [b"", b"\0", b"\0\0", b"\0\xff", b"a", b"a\0", b"a\xff", b"b", b"\xff", b"\xff\xff"]
SETTLINGS = {
    "uncommitted": lambda driver: None,
    "committed": lambda driver: driver.commit(),
    "restored": lambda driver: driver.restart(),
    "reopened": lambda driver: driver.restart(keep_folder=True),
}
PLACES = [
    *(("memory", settling) for settling in ("uncommitted", "committed", "restored")),
    *(("rocksdb", settling) for settling in ("committed", "restored", "reopened")),
    *(("own", settling) for settling in ("committed", "reopened")),
]


@pytest.fixture(params=PLACES, ids="-".join)
def make(request, drive):
    """Makes a bench whose `settle` takes what has been written to the place under test."""
    backend, settling = request.param
    with closing(Database()) as database:

        def make(kind, partitions=1, **options):
            spec = kind("s", backend=database.open if backend == "own" else backend, **options)
            bench = Bench(drive, spec, partitions=partitions)
            bench.settle = lambda: SETTLINGS[settling](bench.driver)
            return bench

        yield make


def windows(name, **options):
    return window_store(name, window_size=ms(10), retention=ms(100), **options)


def sessions(name, **options):
    return session_store(name, retention=ms(100), **options)


def keys(entries):
    return [key for key, _ in entries]


def starts(entries):
    return [(window.key, window.start_ms, value) for window, value in entries]


def test_each_write_acts_on_what_is_there(make):
    bench = make(key_value_store)
    bench.put(("kept", 0), ("replaced", 1), ("nulled", 2), ("deleted", 3))
    bench.settle()
    bench.put(("replaced", ""), ("nulled", None))
    assert bench.do(lambda store: [store.delete("deleted"), store.delete("absent")]) == [3, None]
    assert bench.do(lambda s: [s.put_if_absent(key, 9) for key in ("kept", "new")]) == [0, None]
    bench.settle()
    assert bench.scan() == [("kept", 0), ("new", 9), ("replaced", "")]


def test_ranges_and_prefixes_go_by_unsigned_bytes(make):
    bench = make(key_value_store, key_serde="bytes", value_serde="bytes")
    bench.put(*((key, b"") for key in AWKWARD[::2]))
    bench.settle()
    bench.put(*((key, b"") for key in AWKWARD[1::2]))
    for first in AWKWARD:
        assert keys(bench.scan("prefix", first)) == [k for k in AWKWARD if k.startswith(first)]
        assert keys(bench.scan("range", first, None)) == [k for k in AWKWARD if first <= k]
        assert keys(bench.scan("range", None, first)) == [k for k in AWKWARD if k <= first]
        for last in AWKWARD:
            expected = [key for key in AWKWARD if first <= key <= last]
            assert keys(bench.scan("range", first, last)) == expected


def test_a_long_scan_shows_the_store_as_it_was_whatever_is_written_meanwhile(make):
    def rewrite(store):
        for key, value in store.all():
            store.delete(key + 1)
            store.put(key + 1000, value)
            yield key

    bench = make(key_value_store, key_serde="int")
    bench.put(*((key, 0) for key in range(256)))
    bench.settle()
    assert bench.do(lambda store: list(rewrite(store))) == list(range(256))
    bench.settle()
    assert keys(bench.scan()) == [0, *range(1000, 1256)]


def test_an_entry_lives_for_its_ttl_from_its_last_write(make):
    bench = make(key_value_store, ttl=ms(10))
    bench.put(("once", 1), ("twice", 1), at=0)
    bench.settle()
    bench.put(("twice", 2), at=5)
    assert bench.scan(at=9) == [("once", 1), ("twice", 2)]
    assert (bench.get("once", at=10), bench.scan()) == (None, [("twice", 2)])
    bench.settle()
    assert (bench.scan(), bench.scan(at=15)) == ([("twice", 2)], [])


def test_windows_come_oldest_first_and_ranges_include_both_ends(make):
    bench = make(windows)
    bench.put(("b", 3, 30), ("b", 1, 10), ("a", 0, 20), ("a", 9, 40))
    bench.settle()
    bench.put(("b", 2, 20), ("a", 4, 20), ("a", None, 40))
    assert starts(bench.scan()) == [("b", 10, 1), ("a", 20, 4), ("b", 20, 2), ("b", 30, 3)]
    assert starts(bench.scan("all", 11, 20)) == [("a", 20, 4), ("b", 20, 2)]
    assert bench.scan("fetch", "b", 20, 30) == [
        (Windowed("b", 20, 30), 2),
        (Windowed("b", 30, 40), 3),
    ]
    assert (bench.scan("fetch", "b", 30, 20), bench.get("b", 10)) == ([], 1)


@pytest.mark.parametrize(("kind", "times"), [(windows, (0,)), (sessions, (0, 10))])
def test_a_fetch_meets_no_other_key(make, kind, times):
    bench = make(kind, key_serde="bytes")
    bench.put(*((key, key.hex(), *times) for key in reversed(AWKWARD)))
    bench.settle()
    expected = [(Windowed(key, 0, 10), key.hex()) for key in AWKWARD]
    assert [bench.scan("fetch", key) for key in AWKWARD] == [[entry] for entry in expected]
    assert bench.scan() == expected


@pytest.mark.parametrize("scan", [lambda store: store.all(), lambda store: store.fetch("k")])
def test_a_scan_of_windows_does_not_show_what_is_written_meanwhile(make, scan):
    def rewrite(store):
        for entry in scan(store):
            for value, start_ms in (("changed", 10), (None, 20), ("new", 30)):
                store.put("k", value, start_ms)
            yield entry

    bench = make(windows)
    bench.put(("k", 0, 0), ("k", 1, 10), ("k", 2, 20))
    bench.settle()
    assert starts(bench.do(lambda s: list(rewrite(s)))) == [("k", 0, 0), ("k", 10, 1), ("k", 20, 2)]


def test_duplicates_stay_in_the_order_of_their_puts(make):
    bench = make(windows, duplicates=True)
    bench.put(("k", "x", 5), ("k", "x", 5))
    bench.settle()
    bench.put(("k", None, 5), ("k", "a", 5), ("k", "z", 0))
    bench.settle()
    assert [value for _, value in bench.scan("fetch", "k")] == ["z", "x", "x", "a"]
    assert bench.get("k", 5) == "a"


def test_a_window_goes_once_the_newest_is_the_retention_ahead(make):
    bench = make(windows)
    bench.put(("k", 0, 0), ("k", 1, 1), ("other", 2, 100))
    bench.settle()
    bench.put(("late", 3, 0))
    assert starts(bench.scan()) == [("k", 1, 1), ("other", 100, 2)]
    assert (bench.get("k", 0), starts(bench.scan("fetch", "k"))) == (None, [("k", 1, 1)])


def test_the_retention_does_not_go_back_when_the_newest_window_is_deleted(make):
    bench = make(windows)
    bench.settle()
    bench.put(("k", 1, 500), ("k", None, 500))
    bench.settle()
    bench.put(("k", 2, 400), ("k", 3, 401))
    assert starts(bench.scan()) == [("k", 401, 3)]


def test_sessions_are_found_by_any_time_that_they_touch(make):
    bench = make(sessions)
    bench.put(("k", "long", 0, 50), ("k", "short", 10, 20), ("k", "gone", 30, 30))
    bench.settle()
    bench.put(("j", "instant", 20, 20), ("k", None, 30, 30))
    long, short = (Windowed("k", 0, 50), "long"), (Windowed("k", 10, 20), "short")
    assert bench.scan() == [(Windowed("j", 20, 20), "instant"), short, long]
    assert [bench.scan("fetch", "k", time, time) for time in (9, 10, 20, 21, 51)] == [
        [long],
        [short, long],
        [short, long],
        [long],
        [],
    ]
    assert (bench.scan("all", 21, 99), bench.get("k", 10, 20)) == ([long], "short")


def test_a_session_is_kept_by_its_end(make):
    bench = make(sessions)
    bench.put(("k", "old", 5, 5), ("k", "long", 0, 6), ("other", "new", 105, 105))
    bench.settle()
    assert [value for _, value in bench.scan()] == ["long", "new"]


def test_a_view_merges_the_partitions_of_a_key_value_store(make):
    bench = make(key_value_store, partitions=2, key_serde="int")
    bench.put((-1, "a"), (2, "b"), partition=0)
    bench.put((1, "c"), (3, "d"), partition=1)
    bench.settle()
    view = bench.driver.kv_store("s")
    assert keys(view.all()) == [1, 2, 3, -1]
    assert keys(view.range(2, 3, reverse=True)) == [3, 2]
    assert keys(view.prefix(b"\xff")) == [-1]
    assert (view.get(3), view.get(4), hasattr(view, "put")) == ("d", None, False)


@pytest.mark.parametrize(
    ("kind", "open_view", "times"),
    [
        (windows, lambda driver: driver.window_store("s"), lambda time: (time,)),
        (sessions, lambda driver: driver.session_store("s"), lambda time: (0, time)),
    ],
)
def test_a_view_merges_the_partitions_oldest_first(make, kind, open_view, times):
    bench = make(kind, partitions=2)
    bench.put(("b", 1, *times(10)), ("b", 3, *times(20)), partition=0)
    bench.put(("a", 2, *times(20)), ("a", 4, *times(30)), partition=1)
    bench.settle()
    view = open_view(bench.driver)
    scans = view.all(), view.all(reverse=True), view.fetch("a")
    assert [[value for _, value in scan] for scan in scans] == [[1, 2, 3, 4], [4, 3, 2, 1], [2, 4]]
    assert view.get("a", *times(30)) == 4


@pytest.mark.parametrize(
    ("kind", "entry", "message"),
    [
        (key_value_store, (None, 1), "cannot have None as a key"),
        (windows, ("k", 1, -1), "is no window"),
        (windows, ("k", 1, 1.5), "is no window"),
        (sessions, ("k", 1, 2, 1), "is no window"),
    ],
)
def test_an_entry_that_has_no_place_is_refused(drive, kind, entry, message):
    with pytest.raises(ProcessingError, match=message):
        Bench(drive, kind("s")).put(entry)
