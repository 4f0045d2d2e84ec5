import threading
from dataclasses import dataclass

import pytest

from nakadipy import AbortedError, AfterBatchAction, DeadLetterError, Handler, HandlerError
from tests.helpers.scripted import SUBSCRIPTION, line, stream
from tests.helpers.waiting import failure_of, wait_until

CONTINUE = AfterBatchAction.CONTINUE
HOLD = AfterBatchAction.CONTINUE_NO_CHECKPOINT


@pytest.fixture
def worker(both_workers):
    return both_workers | {"on_error": "skip", "handler_max_attempts": 1}


@pytest.fixture
def letters():
    return []


@pytest.fixture
def keeping(letters):
    return {"on_error": "dead_letter", "dead_letter_sink": letters.extend}


def batch(numbers, **options):
    return line(numbers[-1], [{"n": n} for n in numbers], **options)


class Picky(Handler):
    """Refuses any call that has a bad number. `reply` gets the numbers of any other."""

    def __init__(self, bad, reply=lambda numbers, info: CONTINUE):
        self.bad = bad
        self.reply = reply
        self.handled = []
        self.infos = []

    def handle(self, events, info):
        numbers = [event["n"] for event in events]
        self.infos.append(info)
        if any(n in self.bad for n in numbers):
            raise ValueError("bad \x1b[2J order")
        self.handled += numbers
        return self.reply(numbers, info)


@pytest.mark.parametrize("bad", [{0}, {99}, {3, 4, 50}, set(range(0, 100, 2))])
def test_the_good_events_are_handled_in_order_and_the_bad_ones_kept(
    server, start, keeping, letters, bad
):
    server.streams.answer(stream(batch(range(100))))
    handler = Picky(bad)
    client = start(handler, **keeping)
    server.wait_for_commit(99)
    assert handler.handled == [n for n in range(100) if n not in bad]
    assert [(letter.index, letter.raw) for letter in letters] == [
        (n, b'{"n":%d}' % n) for n in sorted(bad)
    ]
    assert len(handler.infos) <= 1 + 14 * len(bad)
    assert (client.metrics().dead_lettered_events, client.metrics().skipped_events) == (len(bad), 0)
    first = letters[0]
    assert (first.cursor.offset, first.subscription_id) == ("99", SUBSCRIPTION)
    assert first.error_kind == "ValueError"
    assert first.error.endswith(r"ValueError: bad \x1b[2J order")


def test_a_skipped_event_is_logged_and_counted(server, start, logs):
    server.streams.answer(stream(batch([1, 2, 3])))
    client = start(Picky({2}))
    server.wait_for_commit(3)
    (skipped,) = logs.problems
    assert (skipped["event"], skipped["index"]) == ("skipped an event", 1)
    assert "in handle" in skipped["exception"]
    assert client.metrics().skipped_events == 1


def test_a_letter_names_an_exception_that_is_false(server, start, keeping, letters):
    class NoComplaintsError(Exception):
        def __len__(self):
            return 0

    def handle(events, info):
        raise NoComplaintsError

    server.streams.answer(stream(line(1)))
    start(handle, **keeping)
    server.wait_for_commit(1)
    assert [letter.error_kind for letter in letters] == ["NoComplaintsError"]


def test_an_event_that_does_not_fit_is_set_aside(server, start, keeping, letters):
    @dataclass
    class Numbered:
        n: int

    server.streams.answer(stream(line(3, [{"n": 1}, {"n": "two"}, {"n": 3}])))
    seen = []
    start(lambda events, info: seen.extend(events) or CONTINUE, event_class=Numbered, **keeping)
    server.wait_for_commit(3)
    assert seen == [Numbered(1), Numbered(3)]
    assert [(letter.raw, letter.error_kind) for letter in letters] == [
        (b'{"n":"two"}', "EventDecodeError")
    ]
    assert letters[0].error.startswith("event 2 of 3")


def test_an_event_that_fails_only_once_is_not_set_aside(server, start, keeping, letters):
    server.streams.answer(stream(batch([1, 2])))
    hiccups = [OSError()]

    def reply(numbers, info):
        if hiccups:
            raise hiccups.pop()
        return CONTINUE

    start(Picky({2}, reply), handler_max_attempts=2, **keeping)
    server.wait_for_commit(2)
    assert [letter.index for letter in letters] == [1]


@pytest.mark.parametrize(
    ("bad", "offset"),
    [
        (line(2).replace(b'{"n":2}', b'{"n":007},{"n":"\xff"}'), "2"),
        (b"<html>Bad Gateway</html>\n", None),
    ],
)
def test_a_line_that_is_not_json_is_set_aside_whole(server, start, keeping, letters, bad, offset):
    server.streams.answer(
        stream(line(1), bad, lambda _: offset and server.wait_for_commit(2), line(3))
    )
    handler = Picky(())
    start(handler, **keeping)
    server.wait_for_commit(3)
    (letter,) = letters
    assert (letter.raw, letter.index) == (bad.rstrip(), None)
    assert (letter.cursor and letter.cursor.offset, handler.handled) == (offset, [1, 3])


@pytest.mark.parametrize("how", ["STOP", "checkpoint"])
def test_a_parts_wish_to_commit_waits_for_the_whole_batch(server, start, how):
    server.streams.answer(stream(batch([1, 2, 3, 4])))
    commits_meanwhile = []

    def reply(numbers, info):
        commits_meanwhile.extend(server.committed)
        if how == "STOP":
            return AfterBatchAction.STOP if numbers == [1] else CONTINUE
        handler.infos[0].checkpoint()  # that of the failed call, with the whole batch
        info.checkpoint()
        return HOLD

    handler = Picky({2}, reply)
    client = start(handler)
    server.wait_for_commit(4)
    assert (handler.handled, commits_meanwhile) == ([1, 3, 4], [])
    assert client.join(20 if how == "STOP" else 0) is (how == "STOP")


@pytest.mark.parametrize(
    ("answer", "error"), [(AfterBatchAction.ABORT, AbortedError), (None, HandlerError)]
)
def test_a_part_that_aborts_leaves_the_batch_as_it_was(
    server, start, keeping, letters, answer, error
):
    server.streams.answer(stream(batch([1, 2, 3, 4])))
    handler = Picky({2}, lambda numbers, info: answer if 3 in numbers else CONTINUE)
    failure_of(start(handler, **keeping), error)
    assert letters == server.committed == []


def test_a_skipped_event_does_not_commit_what_the_handler_holds(server, start):
    server.streams.answer(stream(line(1), line(2), line(9, partition="1")))
    handler = Picky({2}, lambda numbers, info: HOLD if numbers == [1] else CONTINUE)
    client = start(handler)
    wait_until(lambda: client.metrics().skipped_events and client.metrics().committed_events)
    assert server.committed == [("stream-1", "9")]
    next(info for info in handler.infos if info.cursor.offset == "1").checkpoint()
    wait_until(lambda: client.metrics().uncommitted_events == 0)


def test_a_held_part_is_committed_only_by_its_own_or_a_later_checkpoint(server, start):
    server.streams.answer(stream(batch([1, 2, 3])))
    parts = {}
    handler = Picky({2}, lambda numbers, info: parts.setdefault(numbers[0], info) and HOLD)
    client = start(handler)
    wait_until(lambda: client.metrics().held_events)
    parts[1].checkpoint()
    assert server.committed == []
    parts[3].checkpoint()
    assert server.committed == [("stream-1", "3")]


def test_an_outage_is_retried_and_costs_no_dead_letter(server, start, keeping, letters, logs):
    server.streams.answer(stream(batch(range(100))))
    handler = Picky(set(range(100)))
    start(handler, max_backoff_secs=0.05, **keeping)
    wait_until(lambda: len(logs.saying("NAKADION_MAX_FAILURES_IN_A_ROW")) >= 3)
    assert server.committed == []
    handler.bad = {0}
    server.wait_for_commit(99)
    assert handler.handled == list(range(1, 100))
    assert [letter.index for letter in letters] == [0]


@pytest.mark.parametrize("partitions", [1, 8])
def test_small_batches_are_set_aside_only_up_to_the_threshold(
    server, start, keeping, letters, logs, partitions
):
    server.streams.answer(stream(*(line(n, partition=str(n % partitions)) for n in range(40))))
    handler = Picky(set(range(40)))
    client = start(handler, max_failures_in_a_row=3, max_backoff_secs=0.05, **keeping)
    wait_until(lambda: len(logs.saying("NAKADION_MAX_FAILURES_IN_A_ROW")) >= 20)
    assert len(letters) == 3
    handler.bad = ()
    wait_until(lambda: client.metrics().committed_events == 40)
    assert len(handler.handled) + len(letters) == 40


def test_success_elsewhere_does_not_let_one_partition_drain(server, start, keeping, letters, logs):
    server.streams.answer(stream(*(line(n, partition=str(n % 2)) for n in range(40))))
    start(Picky(set(range(0, 40, 2))), max_failures_in_a_row=3, **keeping)
    logs.wait_for("NAKADION_MAX_FAILURES_IN_A_ROW")
    assert [letter.cursor.offset for letter in letters] == ["0", "2", "4"]


def test_the_threshold_can_be_turned_off(server, start):
    server.streams.answer(stream(batch(range(50))))
    client = start(Picky(set(range(50))), max_failures_in_a_row=0)
    server.wait_for_commit(49)
    assert client.metrics().skipped_events == 50


def test_the_cursor_waits_for_a_sink_that_is_down(server, start, logs):
    server.streams.answer(stream(line(1), line(2)))
    up = threading.Event()

    def sink(letters):
        if not up.is_set():
            raise OSError("disk full")

    handler = Picky({1})
    start(handler, on_error="dead_letter", dead_letter_sink=sink, max_backoff_secs=0.05)
    wait_until(lambda: len(logs.saying("dead letters could not be written")) >= 3)
    assert server.committed == handler.handled == []
    up.set()
    server.wait_for_commit(2)


def test_a_sink_that_gives_up_ends_the_client(server, start):
    def sink(letters):
        raise DeadLetterError("never")

    server.streams.answer(stream(line(1), line(2)))
    failure_of(start(Picky({1}), on_error="dead_letter", dead_letter_sink=sink), DeadLetterError)
    assert server.committed == []


def test_a_stop_in_mid_narrowing_leaves_the_batch_to_come_again(server, start, keeping, letters):
    server.streams.answer(stream(batch([1, 2, 3, 4])))
    clients = []
    handler = Picky({1}, lambda *_: wait_until(lambda: clients)[0].stop() or CONTINUE)
    clients.append(start(handler, **keeping))
    assert clients[0].join(20)
    assert (handler.handled, letters, server.committed) == ([2], [], [])


def test_an_async_sink_has_failed_even_if_its_error_is_falsy(server, start, letters):
    class NoneListedError(Exception):
        def __len__(self):
            return 0

    errors = [NoneListedError()]

    async def sink(given):
        if errors:
            raise errors.pop()
        letters.extend(given)

    server.streams.answer(stream(batch([1])))
    start(Picky({1}), on_error="dead_letter", dead_letter_sink=sink)
    server.wait_for_commit(1)
    assert [letter.raw for letter in letters] == [b'{"n":1}']


def test_a_handlers_error_that_ends_the_client_names_the_way_past_it(server, start):
    server.streams.answer(stream(line(1)))
    client = start(lambda events, info: 1 / 0, on_error="stop")
    assert "NAKADION_ON_ERROR=dead_letter" in str(failure_of(client, HandlerError))
