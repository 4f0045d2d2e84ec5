"""Measures the stream runtime beside a release of it, Quix Streams, Kafka Streams and a bare loop.

`cases` says what is measured, and `inputs` fills the topics of one real broker. `run` starts a
process of `contenders`, or the Java peer in `kafka_streams`, for each measurement. `latency` times
records from outside such a process, and `results` checks what it wrote. `report` holds the targets
and prints the tables.
"""
