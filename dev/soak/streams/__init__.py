"""Instances of one stream application under a long series of faults, on a real Kafka broker."""
