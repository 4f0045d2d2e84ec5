"""The embedded Nakadi's event types, and the events that are published to them.

An `event_type.EventType` is a definition, checked by `definitions`, and a `log.PartitionLog` for
each partition. `publishing` validates and enriches a batch, and asks `partitioning` where each
event goes. `binary` does the same for a batch that comes as Avro.
`store` holds all event types, appends the batch, and has `retention` drop old events.
`fetching` decides in which order a stream reads the logs, and `cursor_arithmetic` counts in them.

Nothing here takes a lock. The broker calls whatever reads or changes a log under its own.
"""
