"""The high-level API: streams, tables and their groupings.

`builder`, `stream`, `table` and `grouped` have the public classes. Each of their methods checks its
arguments and adds nodes to the builder's graph at once, so that a mistake is raised at the user's
line. No record is processed here: a node holds an operation from `operators.operations`.

Behind a `Stream` is a `StreamRef`, and behind a `Table` a `TableRef`: a node of the graph, and what
is known of its records. `graph_builder` adds and names nodes and internal topics. `aggregating` and
`joining` add the steps that take several nodes, and `materialization` decides which tables get a
store.
"""
