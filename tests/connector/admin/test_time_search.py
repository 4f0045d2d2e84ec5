import random
import threading
from datetime import UTC, datetime, timedelta

import pytest

from nakadipy import ClientError, HttpConnector, Settings, SettingsError
from tests.helpers.history import GAP, History, offset, publish_around_a_time
from tests.helpers.scripted import SUBSCRIPTION, problem, reply

START = datetime(2020, 3, 1, tzinfo=UTC)


def at(seconds):
    return START + timedelta(seconds=seconds)


def every_second(count):
    return list(map(at, range(count)))


@pytest.fixture
def cursors(server):
    with HttpConnector(Settings(nakadi_host=server.url, max_backoff_secs=0.01)) as connector:
        yield connector.cursors


def found(cursors, seconds):
    return list(cursors.offsets_at("orders", at(seconds)).values())


def test_a_subscription_is_replayed_from_a_time(nakadi):
    with HttpConnector(Settings(nakadi_host=nakadi.url)) as connector:
        time = publish_around_a_time(connector, "orders", before=1234, after=5)
        subscription_id = nakadi.subscribe("orders")
        connector.cursors.reset(subscription_id, time)
        assert nakadi.cursors(subscription_id) == {("orders", "0"): offset(1233)}
        connector.cursors.reset(subscription_id, timedelta(hours=1))
        assert nakadi.lag(subscription_id) == 1239
        assert [item.id for item in connector.subscriptions.list()] == [subscription_id]


@pytest.mark.parametrize("seed", range(8))
def test_the_first_event_replayed_is_the_first_of_that_time_despite_disorder_and_gaps(
    server, cursors, seed
):
    chance = random.Random(seed)
    times = [at(n // 20 - chance.choice([0, 1, 30])) for n in range(4000)]
    for start in chance.choices(range(4000), k=3):
        times[start : start + 400] = [GAP] * 400
    history = History(server, times, oldest=100, second_timeline=2000, policy="compact")
    seconds = chance.randrange(200)
    (answer,) = found(cursors, seconds)
    shown = [(n, time) for n, time in enumerate(times, 100) if time is not GAP]
    first = next((n for n, time in shown if time >= at(seconds)), len(times) + 100)
    assert history.position_of(answer) == max((n for n, _ in shown if n < first), default=99)


def test_an_event_that_overtook_many_older_ones_is_not_skipped(server, cursors):
    History(server, [at(0)] * 700 + [at(100)] + [at(70)] * 3000 + [at(101)])
    assert found(cursors, 100) == [offset(699)]


def test_the_edges_of_a_partition(server, cursors, logs):
    old, new = [at(1), at(2)], [at(5), at(6)]
    History(
        server, old, new, [], [GAP] * 2, [*old, GAP], [*old, GAP, *new], oldest=7, policy="compact"
    )
    assert found(cursors, 5) == [offset(8), "BEGIN", offset(6), "BEGIN", offset(8), offset(8)]
    assert logs.problems == []


def test_a_time_is_cut_off_at_the_millisecond_as_nakadis_are(server, cursors):
    History(server, [at(0.001), at(0.002)])
    assert found(cursors, 0.0029) == [offset(0)]


def test_an_avro_event_type_has_its_times_as_numbers(server, cursors):
    History(server, [int(time.timestamp() * 1000) for time in every_second(5)])
    assert found(cursors, 3) == [offset(2)]


def test_the_number_of_streams_grows_with_the_logarithm(server, cursors):
    history = History(server, every_second(64_000))
    assert found(cursors, 63_000) == [offset(62_999)]
    assert len(history.requests_for("events")) <= 9


def test_partitions_are_searched_side_by_side(server, cursors):
    history = History(server, *[[at(1)]] * 4)
    together = threading.Barrier(4, timeout=10)

    def once_all_have_asked(exchange):
        together.wait()
        history.script_for(exchange.asked)(exchange)

    history.instead["events"] = once_all_have_asked
    assert found(cursors, 2) == [offset(0)] * 4


def test_events_that_expire_during_the_search_are_no_obstacle(server, cursors):
    history = History(server, every_second(2000))

    def after_expiry(exchange):
        history.oldest = 1500
        history.script_for(exchange.asked)(exchange)

    history.instead["events"] = after_expiry
    assert found(cursors, 1700) == [offset(1699)]


def test_a_stream_that_ends_early_is_not_taken_for_the_partitions_end(server, cursors):
    history = History(server, every_second(5))
    history.instead["events"] = lambda exchange: history.instead.clear() or reply(200)(exchange)
    assert found(cursors, 3) == [offset(2)]


def test_events_that_nakadi_does_not_show_are_replayed_with_a_warning(server, cursors, logs):
    History(server, [at(1), GAP])
    assert found(cursors, 5) == [offset(0)]
    assert logs.saying("shows no more events of orders:0")


def test_events_without_a_time_are_passed_only_if_a_later_one_is_too_old(server, cursors):
    History(server, [None] * 2000 + [at(1), at(2)])
    assert found(cursors, 2) == [offset(2000)]
    with pytest.raises(SettingsError, match=f"{offset(1999)} of orders:0 has no received_at"):
        found(cursors, 1)


@pytest.mark.parametrize("resource", ["events", "shifted-cursors", "cursor-distances"])
@pytest.mark.parametrize("refusal", [problem(403), problem(404), problem(501), reply(404, b"no")])
def test_a_refusal_names_what_is_needed_and_moves_nothing(server, cursors, resource, refusal):
    history = History(server, every_second(1000))
    history.instead[resource] = refusal
    with pytest.raises(ClientError, match="low-level API"):
        cursors.reset(SUBSCRIPTION, at(5))
    assert history.reset_to is None


@pytest.mark.parametrize(
    ("time", "said"),
    [(START.replace(tzinfo=None), "no time zone"), (-timedelta(hours=1), "future")],
)
def test_a_time_must_be_past_and_have_a_zone(cursors, time, said):
    with pytest.raises(SettingsError, match=said):
        cursors.offsets_at("orders", time)
