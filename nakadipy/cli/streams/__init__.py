"""The parts that the `nakadipy streams` commands are made of.

`target` loads the user's topology. For a run over files, `feeds` turns each file's events into
records, `local` puts them through the topology, and `printing` writes out what it produces. For a
run or a reset on Kafka, `on_kafka` makes a `StreamsApp` from the topology and the settings.
`checking`, `resetting` and `showing` print what those commands find. `processes` runs
several instances, each in a `child`.
"""
