"""From Nakadi to Kafka."""
