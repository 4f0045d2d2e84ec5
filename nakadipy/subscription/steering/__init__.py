"""Decides which streams a client has, and ends those that no longer serve it.

Start with `sizing`, which explains the kinds of stream and makes their plans from the handler's
`pace`. Before the main stream opens, the `planner` finds out what that depends on.

While streams are open, a thread makes its `rounds`. When there is cause it reads Nakadi's
statistics, through `inquiries` and as an `assignment`, and shows them to three policies:

- `scaling` opens extra streams and gives them back. `sightings` tells it of other consumers.
- `hand_overs` sees to it that a partition which Nakadi wants to move does leave in time.
- `missed_commits` notices a stream that Nakadi has stopped serving.

`held_partitions` explains the wait for partitions that an ended consumer's stream still has.

Consuming never depends on any of this: without the statistics, a client reads one stream.
"""
