import gzip
import json
import os
import threading
import tracemalloc
from pathlib import Path

import pytest

from nakadipy import EventFileError
from nakadipy.local.files.event_files import EventFile
from nakadipy.local.files.feed import feeds_for
from tests.helpers.scripted import cursor, line

EVENTS = [{"city": "Zürich \u2028", "fare": 1.5}, {"tags": ["a b", {"c": None}]}, {}]
LINES = "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)
PRETTY = json.dumps(EVENTS, indent=2)


def read(content):
    """The records before any fault, and that fault."""
    Path("events").write_bytes(content)
    records = []
    with EventFile(Path("events")) as file:
        try:
            records.extend(file)
        except EventFileError as error:
            return records, str(error)
    return records, None


SAVED = {
    "lines": LINES.encode(),
    "no last newline": LINES.rstrip("\n").encode(),
    "bom and crlf": LINES.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": LINES.replace("\n", "\r").encode(),
    "blank lines": ("\n" + LINES.replace("\n", " \n\t\n")).encode(),
    "joined files": b"".join(line.encode("utf-8-sig") for line in LINES.split("\n")),
    "utf-16": LINES.encode("utf-16"),
    "utf-16 big-endian, no bom": LINES.encode("utf-16-be"),
    "utf-32": LINES.encode("utf-32"),
    "array": json.dumps(EVENTS).encode(),
    "pretty array": PRETTY.encode(),
    "pretty objects": "\n".join(json.dumps(event, indent=4) for event in EVENTS).encode(),
    "a saved stream": line(1, EVENTS[:2]) + line(1, [], note="idle") + line(2, EVENTS[2:]),
    "a pretty stream": json.dumps([json.loads(line(2, EVENTS))], indent=2).encode(),
    "arrays": f"{json.dumps(EVENTS[:2])}\n[]\n{json.dumps(EVENTS[2:])}".encode(),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", SAVED)
def test_every_form_gives_the_same_events(form, pack):
    records, fault = read(pack(SAVED[form]))
    assert ([json.loads(record.event) for record in records], fault) == (EVENTS, None)


def test_a_saved_streams_events_keep_their_spelling_and_its_line_may_be_long():
    large = {"text": "x" * 900_000}
    records, fault = read(line(0, []) + line(1, [{"a": 1.25}, *[large] * 6]).replace(b"25", b"50"))
    assert (records[0], len(records), fault) == ((2, b'{"a":1.50}'), 7, None)


@pytest.mark.parametrize(
    "event",
    [
        {"cursor": cursor(1), "events": [{}], "id": 7},
        {"cursor": "next-page", "events": [{}]},
        {"cursor": {"x": 1, "y": 2}},
    ],
)
def test_an_event_that_only_resembles_a_streams_line_stays_whole(event):
    records, _ = read(json.dumps(event).encode())
    assert [json.loads(record.event) for record in records] == [event]


@pytest.mark.parametrize(
    "bad", [line(1, [5]), line(1)[:-5], line(1, [{"n": "x" * 999_000}])], ids=len
)
def test_a_bad_line_of_a_saved_stream_is_named(bad):
    records, fault = read(line(0) + bad)
    assert (records, fault[:15]) == ([(1, b'{"n":0}')], "events, line 2:")


def test_events_keep_their_spelling_and_know_their_line():
    records, _ = read(b'\n{ "a" : 1.50 }\r\n\r\n{\n"b": "\\u00e9 \\" x"\n}\n{}')
    assert records == [(2, b'{"a":1.50}'), (4, b'{"b":"\\u00e9 \\" x"}'), (7, b"{}")]


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (b'{"a": 1\n{"b": 2}', "not valid JSON: Expecting ',' delimiter at line 4, column 1"),
        (b'{"a": "cut', "not valid JSON: Unterminated string"),
        (b"{'a': 1}", "double quotes"),
        (b"carrier,distance\x1b[2J", r"found 'carrier,distance\x1b[2J'"),
        (b"[1]", "expected an event, which is a JSON object"),
        (b"[", "found the end of the file"),
        (b'{"a": NaN}', "write null"),
        (b'{"a": 1, "a": 2}', "the key 'a' occurs twice"),
        ('{"a": "ü"}'.encode("cp1252"), "save the file as UTF-8"),
        (rb'{"a": "\ud83d"}', "half of a surrogate pair"),
        (b'{"a":' + b"[" * 10**6, "nested too deeply"),
        (b'{"a":"' + b"x" * 999_000 + b'"}', "the event has 999,008 bytes"),
        (b'{"a":"' + b"x" * 10**7 + b'"}', "the record is over 3,996,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_named_after_the_good_ones_were_read(bad, complaint):
    records, fault = read(b"{}\n{}\n" + bad)
    assert len(records) == 2
    assert fault.startswith("events, line 3: ")
    assert complaint in fault


@pytest.mark.parametrize(
    ("content", "complaint"),
    [(b"[{},\n{}", "expected ',' or ']'"), (b"[{},\n]", "a comma follows")],
)
def test_an_array_must_be_closed_properly(content, complaint):
    assert read(content)[1].startswith(f"events, line 2: {complaint}")


def test_a_truncated_gzip_is_never_taken_for_the_whole_file():
    zipped = gzip.compress(b"".join(b'{"n":%d}\n' % n for n in range(5000)))
    for missing in (4, 2000):
        records, fault = read(zipped[:-missing])
        assert len(records) > 1000
        assert "damaged or cut short" in fault


def test_memory_does_not_grow_with_a_one_line_array():
    event = b'{"pad":"%b"}' % (b"x" * 10_000)
    with gzip.open("big.gz", "wb", 1) as big:
        big.writelines([b"[", event, *[b"," + event] * 9_999, b"]"])
    tracemalloc.start()
    try:
        with EventFile(Path("big.gz")) as file:
            assert sum(record.event == event for record in file) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 30_000_000  # of a file of 100 MB
    finally:
        tracemalloc.stop()


def test_a_feed_runs_no_further_ahead_than_the_commits(api, nakadi):
    Path("events").write_text("{}\n" * 1000)
    with EventFile(Path("events")) as file:
        subscription_id, (feed,) = feeds_for(nakadi, {"e": file})

        def settle():
            for _ in range(5):
                feed.step(max_backlog=20, timeout=0)
            return feed.committed, feed.published

        assert settle() == (0, 20)
        api.open(subscription_id).commit(6)
        assert settle() == (7, 27)
    oldest = api.call("GET", "/event-types/e/partitions/0").json()["oldest_available_offset"]
    assert oldest == "001-0001-000000000000000007"


def test_a_fault_far_into_one_line_has_the_right_column():
    good = b"[" + b'{"n":1},' * 100_000
    records, fault = read(good + b'{"n":x}' + b" " * 10**6)
    assert len(records) == 100_000
    assert fault.endswith(f"at line 1, column {len(good) + 6}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_the_encoding_is_found_however_little_the_first_read_gives(encoding):
    members = (gzip.compress(bytes([byte])) for byte in "{}".encode(encoding))
    assert read(b"".join(members)) == ([(1, b"{}")], None)


def test_events_before_a_code_point_that_does_not_exist_still_count():
    records, fault = read("{}\n{}\n".encode("utf-32") + b"\xff" * 4 + b"\0" * 4)
    assert records == [(1, b"{}"), (2, b"{}")]
    assert fault.startswith("events, line 3: the file is damaged")


def test_gzip_is_recognised_in_a_pipe_that_has_only_one_byte_yet():
    zipped = gzip.compress(b"{}")
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"), os.fdopen(writer, "wb", buffering=0) as pipe:
        pipe.write(zipped[:1])
        rest = threading.Timer(0.1, lambda: (pipe.write(zipped[1:]), pipe.close()))
        rest.start()
        with EventFile(Path("pipe"), descriptor=reader) as file:
            assert next(iter(file)) == (1, b"{}")
        rest.join()


def test_a_fault_in_an_array_says_that_it_costs_the_rest(tmp_path):
    path, faults = tmp_path / "events.json", []
    path.write_text('[{"n":1}, 7, {"n":2}]\n{"n":3}\n[]\n8\n{"n":4}')
    with EventFile(path) as file:
        events = [record.event for record in file.despite_faults(faults.append)]
    assert events == [b'{"n":1}', b'{"n":3}', b'{"n":4}']
    assert ["rest of the array is skipped" in str(fault) for fault in faults] == [True, False]
