"""Runs a plan on Kafka, as one of any number of instances of an application.

Start reading at `local_instance`. It makes the parts of one running instance, gives each its
collaborators, and has the order in which they start and close.

The processing thread runs the `loop`. In each turn, the loop reads from the consumer group, lets
`tasks` restore or process, and has the `committer` commit when that is due. Tasks write through
the `record_collector`. A task starts once `restoring` has brought its stores up to their
changelogs, and `mismatch` has found that they fit its offsets. `global_stores` follow whole topics,
outside the group. After each turn, the `reporter` updates the `status`, from which health and
metrics are read. `commit_pace` and `slow_start` keep transactions small when they must be.

A second thread does the `housekeeping`: it purges repartition topics, and works out the standby
tasks by the rules in `assignment`. Under watermarks, a third is the `surveyor`. Any thread may make
`queries`. All of them ask Kafka through `admin`, know topics by `topics`, and keep their files in
the `folder`. `registry` is their connection to the Schema Registry.

`endpoint_services` run beside the instance for sources and sinks outside Kafka, and `reset` deletes
what an application has left behind. `check` says what a start would do, without starting.
`progress_copies` let a task resume whose offsets were moved. Both read changelogs through `tails`.
`start_offsets` says where a task begins that has no offsets. `inspection` rebuilds a store
from Kafka, for `streams show`.
"""
