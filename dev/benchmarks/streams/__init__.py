"""The stream runtime, beside Quix Streams, Kafka Streams and a bare loop, on one real broker."""
