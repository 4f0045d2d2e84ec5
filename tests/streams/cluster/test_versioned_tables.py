import pytest

from nakadipy.streams import StateError, StreamsAppSettings, StreamsBuilder
from nakadipy.streams.cluster.check import check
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


@pytest.mark.parametrize("is_rekeyed", [False, True])
def test_a_join_is_renamed_only_once_its_waiting_records_have_gone(kafka, launch, is_rekeyed):
    rates, orders = kafka.topic("rates", 2), kafka.topic("orders", 2)
    out = kafka.topic("out", config={"retention.ms": "-1"})

    def priced(name, grace_ms):
        builder = StreamsBuilder()
        table, stream = (builder.stream(it, timestamp=lambda at: at) for it in (rates, orders))
        if is_rekeyed:  # so the renamed join's task has none of the inputs of the old one
            table, stream = (it.select_key(lambda _: "PLN") for it in (table, stream))
        table = table.to_table(name=f"{name}-rates", history=ms(300))
        stream.join(table, lambda *times: list(times), name=name, grace=ms(grace_ms)).to(out)
        return builder.build()

    def findings(topology):
        settings = StreamsAppSettings(kafka_bootstrap_servers=kafka.address)
        report = check(kafka.name, topology.plan(), settings, 1000)
        return {it.name: it for it in report.findings if it.kind == "store"}

    kafka.send(rates, [("PLN", 10), ("PLN", 150)])
    kafka.send(orders, [("PLN", 100), ("PLN", 200)])
    app = launch(priced("old", 50))
    kafka.await_records(out, 1)
    assert app.close(30)
    assert {name: it.verdict for name, it in findings(priced("old", 0)).items()} == dict.fromkeys(
        ["old-rates", "old-rates-history", "old-waiting"], "kept"
    )

    foretold = findings(priced("new", 50))["old-waiting"]
    with pytest.raises(StateError, match="'old-waiting' has records") as refusal:
        launch(priced("new", 50), wait=False).join(60)
    assert (foretold.verdict, foretold.detail) == ("refused", str(refusal.value))

    app = launch(priced("old", 0))
    assert kafka.await_records(out, 2) == [("PLN", [100, 10]), ("PLN", [200, 150])]
    assert app.close(30)
    assert findings(priced("new", 50))["old-waiting"].verdict == "left behind"
    launch(priced("new", 50))
