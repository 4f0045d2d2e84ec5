"""Lets each event through once, although Nakadi may deliver it again. Ids are kept for an hour.

    nakadipy streams run examples.streams.deduplicate:topology \\
        --local examples/streams/data/deliveries.jsonl --key metadata.eid

The key is the event's id, so all copies of an event meet on one partition.
"""

from datetime import timedelta

from nakadipy.streams import Processor, StreamsBuilder, key_value_store


class FirstOnly(Processor):
    """Forwards an event only if its id is not in the store yet."""

    stores = (key_value_store("seen", ttl=timedelta(hours=1)),)

    def init(self, context):
        self.seen = context.store("seen")

    def process(self, eid, event):
        if self.seen.get(eid) is None:
            self.seen.put(eid, True)
            self.context.forward(eid, event)


builder = StreamsBuilder()
builder.stream("deliveries").process_values(FirstOnly).to("unique-events")
topology = builder.build()
