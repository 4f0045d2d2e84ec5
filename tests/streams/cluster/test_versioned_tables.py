import pytest

from nakadipy.streams import StreamsBuilder
from tests.helpers.streams import ms

CURRENCIES = ["CHF", "DKK", "GBP", "PLN", "SEK", "USD"]


@pytest.mark.parametrize("rekeyed", ["neither", "both", "table", "stream"])
def test_a_backlog_joins_the_rows_of_its_time_also_after_a_restore(kafka, launch, rekeyed):
    rates, orders = kafka.topic("rates", 3), kafka.topic("orders", 3)
    out = kafka.topic("out", config={"retention.ms": "-1"})  # the results are of 1970

    def priced():
        builder = StreamsBuilder()
        table, stream = (builder.stream(it, timestamp=lambda e: e["at"]) for it in (rates, orders))
        if rekeyed in ("both", "table"):
            table = table.select_key(lambda e: e["currency"])
        if rekeyed in ("both", "stream"):
            stream = stream.select_key(lambda e: e["currency"])
        stream.left_join(
            table.to_table(name="rates", history=ms(300)),
            lambda order, rate: [order["at"], rate and rate["at"]],
            grace=ms(50),
        ).to(out)
        return builder

    def send(topic, times):
        events = [{"currency": it, "at": at} for at in times for it in CURRENCIES]
        kafka.send(topic, [(event["currency"], event) for event in events])

    # The history is short beside the backlog, and the last orders are left waiting.
    send(rates, range(0, 10_001, 100))
    send(orders, times := [*range(30, 9900, 70), 9990])
    app = launch(priced())
    kafka.await_records(out, (len(times) - 1) * len(CURRENCIES))
    assert app.close(30)
    assert app.metrics().dropped == {}

    launch(priced())  # in a new folder
    send(orders, [9850, 10_100])
    times.append(9850)
    results = kafka.await_records(out, len(times) * len(CURRENCIES))
    assert sorted(results) == sorted(
        (it, [at, at // 100 * 100]) for it in CURRENCIES for at in times
    )
    policy = kafka.settings_of(f"{kafka.name}-rates-history-changelog", "cleanup.policy")
    assert list(policy) == ["compact"]
