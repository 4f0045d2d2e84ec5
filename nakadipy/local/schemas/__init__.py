"""JSON Schema and Avro, as Nakadi applies them to an event type and its events.

`validation` checks a new schema, and then events against it. It has `documents` add what Nakadi
adds, such as the metadata, and replaces some of `jsonschema`'s rules with those in `keywords`,
which match regular expressions through `patterns`. `changes` compares two versions of a schema.

`jsonschema` is slow to import, so `validation` is loaded only when an event type needs it.

`avro` checks an Avro schema and has `avro_values` read events by it. `avro_changes` compares two
versions of one.
"""
