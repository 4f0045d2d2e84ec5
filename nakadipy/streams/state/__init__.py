"""The stores in which tasks keep their state.

A write passes through these layers, from the outside in:

- `stores` has the public stores that processors use, and `timestamped` the same stores as the DSL's
  operators use them. Both turn objects into bytes with a `codec`.
- `layouts` arranges the bytes under ordered keys, expires them, and collects the changes for the
  changelog.
- `write_buffer` holds every write in memory until the commit.
- `backend` is where committed entries live: memory, RocksDB (`rocks`), or the user's own.

`specs` declares stores, and `task_state` opens, restores and saves those of one task.
`changelog_values` has the form of their values in a changelog, and `bulk_load` restores a long
changelog quickly. `queries` reads across partitions, and `committed` lets it do so from other
threads.

`versions` keeps a versioned table in two of these stores.

`provenance` records which serdes wrote a store, and `migration` converts it to others.
"""
