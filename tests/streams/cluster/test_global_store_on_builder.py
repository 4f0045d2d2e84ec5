from nakadipy.streams import Processor, key_value_store


class ByCard(Processor):
    def process(self, customer, card):
        self.context.store("owners").put(card, customer)


class Owner(Processor):
    stores = ("owners",)

    def process(self, key, payment):
        owner = self.context.store("owners").get_with_timestamp(payment.value)
        self.context.forward(
            key, [*owner, payment.timestamp_ms, dict(payment.headers)["by"].decode()]
        )


def test_every_task_reads_a_global_store_and_the_details_of_its_records(kafka, launch, builder):
    kept = {"retention.ms": "-1"}  # the records are of 1970
    cards, payments, out = (kafka.topic(name, 3, kept) for name in ("cards", "payments", "out"))
    builder.add_global_store(key_value_store("owners"), cards, ByCard)
    builder.stream(payments).records().process_values(Owner).to(out)
    kafka.send(cards, [(f"customer-{n}", f"card-{n}") for n in range(9)], timestamp=1000)
    paid = [(f"payment-{n}", f"card-{n}") for n in range(9)]
    kafka.send(payments, paid, timestamp=2000, headers={"by": "app"})
    app = launch(builder)
    assert sorted(kafka.await_records(out, 9)) == [
        (f"payment-{n}", [f"customer-{n}", 1000, 2000, "app"]) for n in range(9)
    ]
    assert app.kv_store("owners").get_with_timestamp("card-3") == ("customer-3", 1000)
