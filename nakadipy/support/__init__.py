"""Plumbing that every layer may use, and that imports nothing else of nakadipy.

`text` decodes files and makes text safe to show. `typed_json` reads JSON as a user's type, with
`fine_times` and `long_numbers` for the values that the libraries would round, and `shapes` lists
its fields. `clock` gives the time and throttles repeated log lines. `lazy` lets a package import
its public names when they are first used. `logs` finds the program's log, and `sandbox` keeps tests
and local runs away from the real Nakadi. `field_types` tells type checkers what a field takes.
`unrun` notices a user's function that returns a coroutine or generator which nobody will run, and
`numpy_scalars` turns numpy's values into Python's. `queues` waits on a `SimpleQueue` with a
timeout.
"""
