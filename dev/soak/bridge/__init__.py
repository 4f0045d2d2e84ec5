"""Kills and suspends a pipeline at each step of the bridge, and checks what came through.

`instance` is the process that signals itself, `rig` starts instances and feeds them, and `run`
goes through the faults and judges the result.
"""
