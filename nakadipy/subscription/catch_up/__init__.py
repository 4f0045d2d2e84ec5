"""Ends a client that is to run only until it has caught up.

The `watcher` compares the stored cursors with the `backlog` that was there at the start. To know
where that ends, it may have to look for `tombstones`.
"""
