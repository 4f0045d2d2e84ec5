"""Kills and suspends a pipeline at each step of the bridge, and checks what came through."""
