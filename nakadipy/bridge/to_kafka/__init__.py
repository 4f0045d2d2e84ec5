"""The bridge from Nakadi to Kafka: a dispatcher for the session loop that writes records.

`bridge` puts the parts together, and `context` is what they share. Before each stream, `routes`
looks up each event type's topic. The `dispatcher` makes each batch into records (`record_batches`,
with `conversion` and `keys`), and passes them to its partition's `partition_writer`, which writes
them to Kafka and only then commits them to Nakadi. `row_keys` chooses the key for a table or a
compacted topic. `transaction_sizes` keeps the writers within a quota, and `producer_files` within
the limit of open files.

Exactly once rests on storing the batch's cursor in the same Kafka transaction as its records.
`protocol` has what is stored and what follows from it, and `cursor_log` reads and writes that
topic. A writer's `fence` keeps track of the stored cursor, and `claims` makes sure with Nakadi that
a stream starts after it. `replay` moves the cursors of both sides together.

`copied` tells the watermarks of a stream application how far the bridges have got.
"""
