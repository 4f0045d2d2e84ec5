"""Measures the bridge against loops that users would write by hand.

`contenders` has the bridge and those loops, and `run` measures them on a real Kafka broker.
"""
