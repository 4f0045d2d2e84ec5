"""What the DSL's steps do to records.

`operations` describes each kind of step as data, and `views` does the same for lookups in a table.
A task turns each operation into an operator from one of the other modules, which are named for the
steps that they run. Operators keep their state through `state.timestamped`.

Between the steps of a stream, a record has the user's value. Between those of a table it has a
`Change`, and between a stream's join and its joiner, a pair of values.

The rules are those of Kafka Streams, unless a comment says otherwise.
"""
