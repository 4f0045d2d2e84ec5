"""Holds the project's own parsers against plain references, on generated and damaged input.

Each target is a module of checks, whose docstring says what it covers. `runner` lists the targets
and gives their checks turns, `inputs` has the generators that they share, and `broker` starts an
embedded Nakadi for those that need one.
"""
