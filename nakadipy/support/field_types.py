"""Lets a field take more types than it holds, in the eyes of a type checker.

Checkers derive the constructor of a settings group, a Struct or a dataclass from its fields, and so
would refuse a list for a field that holds a tuple. To them, `Takes[Held, Given]` is a descriptor,
for which the typing specification has the constructor take what `__set__` takes. At run time it is
simply `Held`.
"""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

Held = TypeVar("Held")
Given = TypeVar("Given")

if TYPE_CHECKING:

    class Takes(Generic[Held, Given]):
        """The type of a field that is read as `Held`, and given as `Given`."""

        def __get__(self, instance: object, owner: object = None) -> Held: ...

        def __set__(self, instance: object, value: Given) -> None: ...

else:

    class Takes:
        """Stands for its first type argument."""

        def __class_getitem__(cls, types):
            return types[0]


def default(value: object) -> Any:
    """The default of a `Takes` field, where a checker would expect the descriptor itself."""
    return value
