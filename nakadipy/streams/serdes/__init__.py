"""How keys and values become bytes. Nothing here is ever pickled."""

from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.naming import SerdeLike, serde
from nakadipy.streams.serdes.plain import Json, Serde
from nakadipy.streams.serdes.windowed import WindowedKeys

__all__ = ["Exact", "Json", "Serde", "SerdeLike", "WindowedKeys", "serde"]
