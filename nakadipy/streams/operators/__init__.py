"""What the DSL runs at its nodes. The rules are Kafka Streams', unless a comment says not."""
