"""Holds the project's own parsers against plain references, on generated and damaged input.

Each target is a module of checks: `framing`, `batches`, `event_files`, `store_keys`, `broker_http`
and `broker_api`. `runner` gives their checks turns, `inputs` has the generators that they share,
and `broker` starts an embedded Nakadi for the last two.
"""
