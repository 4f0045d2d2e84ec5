"""Holds the project's own parsers against plain references, on generated and damaged input.

Each target is a module of checks, whose docstring says what it covers. `runner` lists the targets
and gives their checks turns, and `inputs` has the generators that they share. For those that need a
server, `broker` starts an embedded Nakadi, and `server` starts one that sends given replies.
"""
