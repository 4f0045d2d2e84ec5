"""Runs a plan: one task for each sub-topology and partition, over whatever log it is given.

`plan` is a topology as frozen data. A `task.Task` makes an `operator.Operator` of each step, and
the `engine` compiles them into one loop for each of its `inputs`. Each record goes depth first
through the operators to the `sinks`, which write to a `record_collector`. `processor` runs the
user's own steps, `punctuation` their schedules, and `failures` applies the error policies.
`retrying` waits out the outages of what steps depend on. `call_pools` makes the calls of steps
with `concurrency`, and `stages` puts their results back in order.

Steps have `clocks`, which the `timekeeper` moves on as far as the `watermarks` allow. They are part
of the `progress` that a task commits. So are the marks by which `upgrades` notices that another
version of the program wrote the state. `placement` notices keys on the wrong partitions.

A task knows nothing of Kafka. Its owner fills its input queues and commits for it: `in_process`
over a log in memory, and the package `cluster` over Kafka.
"""
