"""Measures the stream runtime beside Quix Streams, Kafka Streams and a bare loop.

`inputs` fills the topics of one real broker, and `run` starts a process of `contenders`, or the
Java peer in `kafka_streams`, for each measurement.
"""
