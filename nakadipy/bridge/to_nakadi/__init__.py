"""From Kafka to Nakadi."""
