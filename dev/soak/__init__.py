"""Runs real processes through a long series of faults. Start them with `make soak`, on Linux.

The modules here are the consumer soak. `run` publishes events through `feed`, and has `faults`
strike the broker and the `consumers`. Their `handler` writes down every call, `records` checks
that file, and `resources` looks for leaks. The packages here are the soaks on Kafka.
README.md lists the faults and checks of all.
"""
