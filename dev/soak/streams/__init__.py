"""Runs instances of one stream application through a long series of faults, on a real Kafka.

`run` writes the input through `topics`, and has `faults` strike the `fleet` of `instance`
processes. `expected` computes what their output and their stores must then hold.
"""
