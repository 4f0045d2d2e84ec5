"""Serdes: how keys and values become bytes, and come back. Nothing is ever pickled.

`plain` has the `Serde` protocol, with text, numbers and JSON. `exact` keeps Python's types, and
`windowed` adds a window to a key. `naming` finds the serde for a name or type that a user gives,
and `inferred` one for state that names none. At run time every serde is used through
`bound`, which handles nulls and says in its errors where the value was going.

What goes into a store or an internal topic must come back as it was. `differences` compares the
two, `checked` decides what follows, and `templates` restores the types of an initial value.
`forms` tells whether a serde would misread what an earlier one wrote.

`contextual` has the serdes that are told their topic, and `schemas` those of a Schema Registry.

Users get and extend these classes, so an underscore on a member keeps it out of the public API, and
not from the other modules here.
"""

from nakadipy.streams.serdes.exact import Exact
from nakadipy.streams.serdes.naming import SerdeLike, serde
from nakadipy.streams.serdes.plain import Json, Serde
from nakadipy.streams.serdes.windowed import WindowedKeys

__all__ = ["Exact", "Json", "Serde", "SerdeLike", "WindowedKeys", "serde"]
