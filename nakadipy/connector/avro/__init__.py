"""Nakadi's Avro event types, which the rest of the package sees as JSON.

An event has three forms. Nakadi takes it as Avro's bytes, and streams it as JSON that shows the
underlying types: a time as a number, and a decimal as the characters of its bytes. Applications
use the third, plain JSON, which is how msgspec writes a `datetime`, a `Decimal` or `bytes`.

`writing` checks plain JSON against a schema and makes bytes of it, which `publishing` sends.
`reading` makes plain JSON of the streamed form, and `lines` does that to a whole stream. `schemas`
is the one module that uses fastavro, and imports it only when a schema is parsed. `span_ctx` has
the trace context, which is a text in Avro's metadata.

`misreading` compares a class of the user's with a schema. `stream_schemas` reads the schemas of a
stream's events, and refuses a class that would misread them.
"""
