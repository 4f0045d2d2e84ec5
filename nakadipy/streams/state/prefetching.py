"""Reads the entries that the next records will need, partly while earlier ones are processed."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nakadipy.streams.state.rocks import RocksBackend

_FIRST_KEYS = 32
_KEYS_FOR_A_THREAD = 400
_MOST_BYTES = 256 * 1024


class Prefetcher:
    """A cache of what a RocksDB database has for some keys. Call `forget` before each write."""

    def __init__(self, backend: "RocksBackend") -> None:
        self._backend = backend
        self._fetched: dict[bytes, bytes | None] = {}
        self._coming: tuple[list[bytes], Callable[[], list[bytes | None]]] | None = None
        self._most_keys = _FIRST_KEYS
        """It follows the size of the values that were read last, since they can be large."""

    def fetch(self, keys: list[bytes]) -> None:
        """Reads these keys, which will be asked for in this order, in place of the last ones."""
        self.forget()
        if not (keys := keys[: self._most_keys]):
            return
        if len(keys) >= _KEYS_FOR_A_THREAD:
            # Reading and processing a third takes about as long as reading the other two.
            keys, later = keys[: len(keys) // 3], keys[len(keys) // 3 :]
            self._coming = later, self._backend.start_get_many(later)
        values = self._backend.get_many(keys)
        self._fetched = dict(zip(keys, values, strict=True))
        size = 1 + sum(map(len, filter(None, values)))
        self._most_keys = max(
            _FIRST_KEYS, min(self._most_keys * 4, _MOST_BYTES * len(keys) // size)
        )

    def get(self, key: bytes) -> bytes | None:
        if key in self._fetched:
            return self._fetched[key]
        if self._coming is None:
            return self._backend.get(key)
        (keys, values), self._coming = self._coming, None
        self._fetched.update(zip(keys, values(), strict=True))
        return self.get(key)

    def forget(self) -> None:
        self._fetched, self._coming = {}, None
