"""Late records, timestamps from the future, and a change of grace."""

import pytest

from nakadipy.streams import (
    DeadLetterTopic,
    DeserializationError,
    Hopping,
    JoinWindow,
    LateRecordError,
    ProcessingError,
    Session,
    Sliding,
    StreamsBuilder,
    Tumbling,
    Windowed,
)
from tests.helpers.streams import ms, pairs

WINDOWS = {
    "tumbling": lambda grace: Tumbling(ms(10), grace=ms(grace)),
    "hopping": lambda grace: Hopping(ms(10), ms(5), grace=ms(grace)),
    "sliding": lambda grace: Sliding(ms(10), grace=ms(grace)),
    "session": lambda grace: Session(ms(10), grace=ms(grace)),
}
NOW_MS = 1_700_000_000_000


def counting(kind="tumbling", grace=5, how="emit", **options):
    builder = StreamsBuilder(**options)
    stream = builder.stream("in")
    if kind == "join":
        near = JoinWindow(ms(10), grace=ms(grace))
        stream.join(builder.stream("other"), lambda a, b: 1, window=near).to("out")
        return builder.build()
    emit = "final" if how == "emit" else "updates"
    counts = stream.group_by_key().windowed_by(WINDOWS[kind](grace), emit=emit).count(name="counts")
    (counts.suppress() if how == "suppress" else counts).to_stream().to("out")
    return builder.build()


def send(driver, *times, key="k"):
    for time_ms in times:
        driver.send("in", key, time_ms, timestamp_ms=time_ms)


@pytest.mark.parametrize("kind", [*WINDOWS, "join"])
def test_a_function_is_told_the_least_grace_that_would_have_sufficed(drive, kind):
    def late_under(grace):
        failures = []
        driver = drive(counting(kind, grace, on_late_record=failures.append))
        send(driver, 200, key="other")
        send(driver, 103)
        return failures

    (failure,) = late_under(5)
    error = failure.error
    assert isinstance(error, LateRecordError)
    assert (failure.record.value, error.key, error.timestamp_ms, error.clock_ms) == (
        103,
        "k",
        103,
        200,
    )
    assert late_under(error.enough_grace_ms) == []
    assert len(late_under(error.enough_grace_ms - 1)) == 1


def test_a_late_record_can_go_to_a_topic(drive):
    driver = drive(counting("hopping", on_late_record=DeadLetterTopic("late")))
    send(driver, 200, 103)
    (letter,) = driver.read_raw("late")
    assert (letter.key, letter.value, letter.timestamp_ms) == (b"k", b"103", 103)
    assert b"needed a grace of 0:00:00.096" in dict(letter.headers)["nakadipy-error"]


def test_or_end_the_application_whatever_the_other_policy(drive):
    driver = drive(counting(on_late_record="fail", on_processing_error="skip"))
    with pytest.raises(ProcessingError, match=r"counts got a late record .* set on_late_record"):
        send(driver, 200, 103)


def test_the_log_gives_the_key_the_times_and_the_grace(drive, logs):
    send(drive(counting()), 200, 103)
    (line,) = logs.saying("a record was dropped")
    assert [line[name] for name in ("key", "time", "clock", "enough_grace")] == [
        "'k'",
        "1970-01-01T00:00:00.103+00:00",
        "1970-01-01T00:00:00.200+00:00",
        "0:00:00.091000",
    ]


def test_a_timestamp_beyond_max_ahead_is_refused(drive):
    driver = drive(counting(max_ahead=ms(1000)), wall_clock_ms=NOW_MS)
    send(driver, NOW_MS + 1000)
    with pytest.raises(DeserializationError, match="max_ahead"):
        send(driver, NOW_MS + 1001)


@pytest.mark.parametrize("watermarks", [False, True])
@pytest.mark.parametrize("how", ["emit", "suppress", "update"])
@pytest.mark.parametrize("kind", WINDOWS)
def test_max_ahead_brings_a_clock_back_from_the_future(drive, logs, kind, how, watermarks):
    driver = drive(counting(kind, how=how, watermarks=watermarks), wall_clock_ms=NOW_MS)
    send(driver, NOW_MS - 500, key="before")
    send(driver, NOW_MS * 1000, key="faulty")
    send(driver, NOW_MS - 400, key="lost")
    assert "set max_ahead" in logs.saying("a record was dropped")[0]["advice"]
    assert {window.key for window, _ in pairs(driver)} - {"faulty"} == {"before"}
    dropped = driver.dropped
    fixed = counting(kind, how=how, watermarks=watermarks, max_ahead=ms(1000))
    driver.restart(fixed)
    for time_ms in (NOW_MS - 300, NOW_MS - 300, NOW_MS - 200):
        send(driver, time_ms)
        driver.restart()
    found = pairs(driver)
    assert {window.key for window, _ in found} == {"k"}
    assert (max(count for _, count in found), driver.dropped) == (2, dropped)


@pytest.mark.parametrize("suppressed", [False, True])
def test_and_the_rows_that_carry_the_faulty_timestamp(drive, suppressed):
    def totals(**options):
        builder = StreamsBuilder(**options)
        counts = builder.stream("in").group_by_key().count()
        counts = counts.suppress(ms(1)) if suppressed else counts
        grouped = counts.group_by(lambda count: ("all", count))
        grouped.reduce(lambda a, b: a + b, lambda a, b: a - b).to_stream().to("out")
        return builder.build()

    driver = drive(totals(), wall_clock_ms=NOW_MS)
    send(driver, NOW_MS - 9, NOW_MS * 1000)
    driver.restart(totals(max_ahead=ms(1000)))
    send(driver, NOW_MS - 8, NOW_MS - 6)
    send(driver, NOW_MS - 4, key="other")
    last = driver.read("out")[-1]
    assert (last.value, driver.dropped) == (4 if suppressed else 5, {})
    assert last.timestamp_ms < NOW_MS


def test_and_a_join_too(drive):
    driver = drive(counting("join"), wall_clock_ms=NOW_MS)
    send(driver, NOW_MS * 1000)
    driver.restart(counting("join", max_ahead=ms(1000)))
    send(driver, NOW_MS)
    driver.restart()
    driver.send("other", "k", 1)
    assert (pairs(driver), driver.dropped) == ([("k", 1)], {})


@pytest.mark.parametrize("keep_folder", [False, True])
@pytest.mark.parametrize("how", ["emit", "suppress"])
@pytest.mark.parametrize("kind", WINDOWS)
def test_a_lower_grace_emits_every_window_once(drive, kind, how, keep_folder):
    times = range(100, 300, 17)
    steady = drive(counting(kind, 0, how))
    send(steady, *times, 400)
    driver = drive(counting(kind, 1000, how), rocksdb=keep_folder)
    send(driver, *times)
    assert pairs(driver) == []
    for _ in range(2):
        driver.restart(counting(kind, 0, how), keep_folder=keep_folder)
    send(driver, 400)
    assert sorted(pairs(driver), key=repr) == sorted(pairs(steady), key=repr) != []


@pytest.mark.parametrize("how", ["emit", "suppress"])
def test_a_higher_grace_opens_no_window_again(drive, how):
    driver = drive(counting(grace=0, how=how))
    send(driver, 101, 111)
    driver.restart(counting(grace=50, how=how))
    send(driver, 102, 125, 112)
    driver.close_windows()
    assert pairs(driver) == [
        (Windowed("k", 100, 110), 1),
        (Windowed("k", 110, 120), 2),
        (Windowed("k", 120, 130), 1),
    ]
    assert driver.dropped == {"late": 1}
