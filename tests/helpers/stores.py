"""A backend of a user's own, and a way to reach a store as a processor does."""

import sqlite3

from nakadipy.streams import Processor, Topology


class Database:
    """A central store: its `open` is a `backend=`, and its tables outlive every task."""

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")
        self.connection.execute("CREATE TABLE state (part, key, value, PRIMARY KEY (part, key))")

    def open(self, name, partition):
        return SqliteBackend(self.connection, f"{name}/{partition}")

    def size(self):
        return self.connection.execute("SELECT count(*) FROM state").fetchone()[0]

    def close(self):
        self.connection.close()


class SqliteBackend:
    def __init__(self, connection, part):
        self._connection = connection
        self._part = part

    def get(self, key):
        query = "SELECT value FROM state WHERE part = ? AND key = ?"
        row = self._connection.execute(query, (self._part, key)).fetchone()
        return row and row[0]

    def scan(self, start, stop, reverse):
        query = "SELECT key, value FROM state WHERE part = ? AND key >= ? AND key < ? ORDER BY key"
        direction = " DESC" if reverse else ""
        rows = self._connection.execute(query + direction, (self._part, start, stop))
        return iter(rows.fetchall())

    def write(self, changes):
        with self._connection as connection:
            for key, value in changes.items():
                place = self._part, key
                connection.execute("DELETE FROM state WHERE part = ? AND key = ?", place)
                if value is not None:
                    connection.execute("INSERT INTO state VALUES (?, ?, ?)", (*place, value))

    def close(self):
        pass


class Bench:
    """One store in a driver that commits only when it is told to."""

    def __init__(self, drive, spec, **options):
        self._action = self._result = None
        self.driver = drive(self.topology(spec), auto_commit=False, **options)

    def topology(self, spec):
        bench = self

        class Acting(Processor):
            stores = (spec,)

            def process(self, key, value):
                bench._result = bench._action(self.context.store(spec.name))

        return Topology().add_source("source", "in").add_processor("act", Acting, "source")

    def do(self, action, *, at=0, partition=0):
        """Runs `action(store)` for a record of that time, and returns its result."""
        self._action = action
        self.driver.send("in", "k", 0, timestamp_ms=at, partition=partition)
        return self._result

    def put(self, *entries, **where):
        self.do(lambda store: [store.put(*entry) for entry in entries], **where)

    def get(self, *place, **where):
        return self.do(lambda store: store.get(*place), **where)

    def scan(self, method="all", *arguments, **where):
        """Also checks that the reverse scan is its mirror."""

        def both(store):
            scan = getattr(store, method)
            return list(scan(*arguments)), list(scan(*arguments, reverse=True))

        forwards, backwards = self.do(both, **where)
        assert backwards == forwards[::-1]
        return forwards
