"""The bridge from Kafka to Nakadi, which publishes committed records at least once.

`bridge` is the service. Its `loop` reads the topics as a member of a consumer group, has
`publishing` send each topic's records to its event type, and then commits the offsets. `events`
gives a record the same eid however often it is published. `values` writes the values of a
`NakadiSink`.
"""
