"""The partitioner and the interceptors that the settings name."""

import pkgutil
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from nakadipy.errors import SettingsError
from nakadipy.kafka.errors import KafkaError
from nakadipy.kafka.messages import Message, as_headers
from nakadipy.settings.kafka import KafkaSettings
from nakadipy.support.text import printable
from nakadipy.support.unrun import require_run

_HOOKS = ("on_produce", "on_acknowledge", "on_consume")


class Extensions:
    """The user's partitioner and interceptors, loaded and ready to call.

    Each attribute is None if there is nothing to call, so that callers can skip it cheaply.
    Whatever the user's code raises becomes a `KafkaError`, which no error policy skips.

    Attributes:
        partition: Chooses a partition from the topic, the key and the number of partitions.
        on_produce: Passes a message through every interceptor before it is sent.
        on_consume: Passes a message through every interceptor before it is processed.
        on_acknowledge: Tells every interceptor of the broker's answer: None, or the error.

    Raises:
        SettingsError: One of them cannot be imported or created, or is of the wrong kind.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._partitioner = settings.partitioner and resolved(settings.partitioner, "PARTITIONER")
        if self._partitioner and not callable(self._partitioner):
            raise SettingsError(
                ["NAKADION_PARTITIONER must be a function of (topic, key, partitions)"]
            )
        interceptors = [_interceptor(choice) for choice in settings.interceptors]
        produce, acknowledge, consume = (
            [getattr(each, hook) for each in interceptors if hasattr(each, hook)] for hook in _HOOKS
        )
        self.partition = self._partition if self._partitioner else None
        self.on_produce = _chained(produce) if produce else None
        self.on_consume = _chained(consume) if consume else None
        self.on_acknowledge = _broadcast(acknowledge) if acknowledge else None

    def _partition(self, topic: str, key: bytes, partitions: int) -> int:
        chosen = _call(self._partitioner, topic, key, partitions)
        if type(chosen) is not int or not 0 <= chosen < partitions:
            raise KafkaError(f"the partitioner chose {chosen!r} of the {partitions} of {topic!r}")
        return chosen


def _chained(hooks: list[Callable[[Message], Message | None]]) -> Callable[[Message], Message]:
    """One function that gives each hook the message that the hook before it returned."""

    def intercept(message: Message) -> Message:
        for hook in hooks:
            if (changed := _call(hook, message)) is not None and changed is not message:
                message = _checked(changed, hook)
        return message

    return intercept


def _checked(changed: object, hook: Callable[..., object]) -> Message:
    hook_name = hook.__qualname__
    if not isinstance(changed, Message):
        require_run(KafkaError, "an interceptor", hook, changed)
        raise KafkaError(f"{hook_name} must return a Message, or None to keep it")
    try:
        headers = as_headers(changed.headers or ())
    except (TypeError, ValueError) as error:
        raise KafkaError(f"{hook_name} returned unfit headers: {error}") from None
    return replace(changed, key=_frozen(changed.key), value=_frozen(changed.value), headers=headers)


def _frozen(data: bytes | bytearray | memoryview | None) -> bytes | None:
    """The engine hashes keys, and calls the methods of `bytes` directly."""
    return bytes(data) if isinstance(data, bytearray | memoryview) else data


def _broadcast(
    hooks: list[Callable[[Message, str | None], object]],
) -> Callable[[Message, str | None], None]:
    def tell(message: Message, error: str | None) -> None:
        for hook in hooks:
            if (result := _call(hook, message, error)) is not None:
                require_run(KafkaError, "an interceptor", hook, result)

    return tell


def _call(function: Any, *arguments: object) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        name = getattr(function, "__qualname__", "the partitioner")
        raise KafkaError(f"{name} failed: {printable(repr(error), 300)}") from error


def _interceptor(choice: object) -> object:
    """The interceptor that a setting names. A class is instantiated."""
    found = resolved(choice, "INTERCEPTORS")
    if not any(hasattr(found, hook) for hook in _HOOKS):
        raise SettingsError([f"NAKADION_INTERCEPTORS: {choice!r} has none of {', '.join(_HOOKS)}"])
    try:
        return found() if isinstance(found, type) else found
    except Exception as error:
        raise SettingsError(
            [f"NAKADION_INTERCEPTORS: creating {choice!r} with no arguments failed: {error!r}"]
        ) from error


def resolved(choice: object, variable: str) -> Any:
    """The object that `MODULE:NAME` names. Anything but a string is the object itself."""
    try:
        return pkgutil.resolve_name(choice) if isinstance(choice, str) else choice
    except Exception as error:
        raise SettingsError(
            [f"NAKADION_{variable}: {printable(str(error))}; give an importable MODULE:NAME"]
        ) from None
