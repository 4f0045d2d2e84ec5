"""Kafka, as the bridges and stream applications need it. Nothing else imports confluent_kafka.

`clients` turns the settings into librdkafka's clients, and their complaints into `errors`. Three
kinds of client are built on it: `admin` for topics, offsets and groups, `readers` for consuming,
and `writer` for producing and for transactions. They take and return the plain types of
`messages`, and each holds the work-arounds that librdkafka needs, with their reasons. `positions`
is the largest of those. `runs` groups what a reader gets by partition. `throttling` tells of
quotas, `timeouts` adapts to a slow link, and `timestamp_limits` hides how Kafka's versions differ.

Admin calls try once, and `retries` repeats them while Kafka is unavailable. `extensions` loads the
user's partitioner and interceptors. `errors`, `messages` and `extra` can be imported without the
`kafka` extra, and `extra` says how to install it.

`schema_registry` and `schema_formats` have the Schema Registry's client and serializers, and
`protobuf_names` tells which message a record holds. They need the `schema-registry` extra, and are
loaded only when a serde asks for them.
"""
