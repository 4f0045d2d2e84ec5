"""Kafka, as the stream runtime needs it. Nothing else imports confluent_kafka."""
