"""Runs a plan: one task for each sub-topology and partition, over whatever log it is given.

`plan` is a topology as frozen data. A `task.Task` makes an `operator.Operator` of each step, and
the `engine` compiles them into one loop for each of its `inputs`. Each record goes depth first
through the operators to the `sinks`, which write to a `record_collector`. `processor` runs the
user's own steps, `punctuation` their schedules, and `failures` applies the error policies.
`retrying` waits out the outages of what steps depend on. `call_pools` makes the calls of steps
with `concurrency`, and `stages` puts their results back in order. `code` builds the engine's
functions, and `lookahead` finds the work that they can spare. `serde_places` tells the serdes their
topics, and `computed_topics` checks the topics that the user's functions choose.

Steps have `clocks`, which the `timekeeper` moves on as far as the `watermarks` allow. If very many
results then fall due, they are emitted in `slices`. The clocks are part of the `progress` that a
task commits. So are the marks by which `upgrades` and `stranding` notice that another version of
the program wrote the state, and `rehearsal` runs those checks for `streams check`. `placement`
notices keys on the wrong partitions.

A task knows nothing of Kafka. Its owner fills its input queues and commits for it, in the order
that `commit` defines. The package `cluster` does so over Kafka, and `in_process` over a log in
memory, where a test can hold input back in a `backlog`.
"""
