"""Pairs each order with its payment, in either order, and reports what waits too long for it.

    nakadipy streams run examples.streams.expiring_join:topology --key order \\
        --local orders=examples/streams/data/orders.jsonl \\
        --local payments=examples/streams/data/payments.jsonl

The punctuator follows stream time, so it runs only while records come.
"""

from datetime import timedelta

from nakadipy.streams import Processor, StreamsBuilder, key_value_store

PATIENCE_MS = 15 * 60 * 1000


class Pairing(Processor):
    """Holds an order or a payment until its other half comes, or its time runs out."""

    stores = (key_value_store("waiting"),)

    def init(self, context):
        self.waiting = context.store("waiting")
        context.schedule(timedelta(minutes=1), self.expire)

    def process(self, order_id, half):
        now_ms = self.context.timestamp_ms
        held = self.waiting.get(order_id)
        if held and now_ms >= held["due_ms"]:  # the punctuator runs only after this record
            self.give_up(order_id, held)
            held = None
        if held is None:
            self.waiting.put(order_id, {"half": half, "due_ms": now_ms + PATIENCE_MS})
        elif held["half"].keys() != half.keys():  # else it is a repeat
            self.waiting.delete(order_id)
            self.context.forward(order_id, held["half"] | half)

    def expire(self, now_ms):
        for order_id, held in self.waiting.all():
            if now_ms >= held["due_ms"]:
                self.give_up(order_id, held)

    def give_up(self, order_id, held):
        self.waiting.delete(order_id)
        self.context.forward(order_id, held["half"], timestamp_ms=held["due_ms"])


builder = StreamsBuilder()
orders = builder.stream("orders").map_values(lambda order: {"item": order["item"]})
payments = builder.stream("payments").map_values(lambda payment: {"cents": payment["cents"]})
outcomes = orders.merge(payments).process(Pairing)
branches = outcomes.split(paid=lambda pair: "item" in pair and "cents" in pair, default="expired")
branches["paid"].to("paid-orders")
branches["expired"].to("unmatched")
topology = builder.build()
