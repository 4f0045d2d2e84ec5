"""What users implement, and how the worker gets at its parts."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, get_args, get_origin

from typing_extensions import TypeVar

from nakadipy.connector.decoding import Decode, decoder_for
from nakadipy.errors import SettingsError
from nakadipy.model import AfterBatchAction, BatchInfo

T = TypeVar("T", default=dict[str, Any])

_HOOKS = ("on_start", "on_tick", "on_stream_end", "on_stop")


class Handler(ABC, Generic[T]):
    """Gets each batch's events as `T`: dicts unless you name a type, or `bytes` as they were sent.

    All methods are called on one thread, one at a time.
    """

    @abstractmethod
    def handle(self, events: list[T], info: BatchInfo) -> AfterBatchAction:
        """Deal with one batch of one partition. It is never empty."""

    def on_start(self) -> None:
        """Called once, before the first connection."""

    def on_tick(self) -> None:
        """Called about every second between batches, also while the stream is quiet or down."""

    def on_stream_end(self) -> None:
        """What was not committed will come again, so forget it, along with its `BatchInfo`.

        If Nakadi announced the end, `checkpoint()` still works until this returns. Otherwise it
        raises `StreamGoneError`, which you may let pass.
        """

    def on_stop(self) -> None:
        """Called last.

        On a requested stop it takes the place of `on_stream_end`, and `checkpoint()` still works.
        """


HandlerFunction: TypeAlias = Callable[[list[Any], BatchInfo], AfterBatchAction]
HandlerLike: TypeAlias = Handler[Any] | HandlerFunction


@dataclass(frozen=True)
class HandlerParts:
    handle: HandlerFunction
    decode: Decode
    hooks: Mapping[str, Callable[[], None]]
    """Only those that the handler defines."""


def handler_parts(handler: object, event_class: Any = None) -> HandlerParts:
    handle: Any = getattr(handler, "handle", handler)
    if not callable(handle):
        raise SettingsError(
            [f"a {type(handler).__name__} is neither a Handler nor a function of (events, info)"]
        )
    check_call(handle, "events", "info")
    hooks = defined_hooks(handler)
    for hook in hooks.values():
        check_call(hook)
    if event_class is None:
        event_class = _declared_event_class(getattr(handler, "__orig_class__", type(handler)))
    return HandlerParts(handle, decoder_for(event_class), hooks)


def defined_hooks(handler: object) -> dict[str, Callable[[], None]]:
    """The hooks of a handler, or of its class, that are not `Handler`'s empty ones."""
    return {
        name: hook
        for name in _HOOKS
        if (hook := getattr(handler, name, None)) is not None
        and getattr(hook, "__func__", hook) is not getattr(Handler, name)
    }


def check_call(function: Callable[..., object], *arguments: str) -> None:
    """Refuse now what would fail, or silently do nothing, once events flow."""
    name = getattr(function, "__qualname__", type(function).__name__)
    if inspect.isabstract(function):
        raise SettingsError([f"{name} is abstract; define handle(self, events, info) in it"])
    if inspect.iscoroutinefunction(function):
        raise SettingsError([f"{name} is async, which this version cannot run; use a plain def"])
    try:
        inspect.signature(function).bind(*arguments)
    except ValueError:
        return  # a built-in with no readable signature
    except TypeError as error:
        call = f"{name}({', '.join(arguments)})"
        raise SettingsError([f"it must be possible to call {call}: {error}"]) from None


def _declared_event_class(annotation: Any) -> Any:
    """The `T` of `Handler[T]`, followed through any generic classes in between."""
    declared = _handler_argument(annotation)
    return dict if declared in (None, Any) or _is_variable(declared) else declared


def _handler_argument(annotation: Any) -> Any:
    cls = get_origin(annotation) or annotation
    if cls is Handler:
        return next(iter(get_args(annotation)), None)
    bound = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        if issubclass(get_origin(base) or base, Handler) and (found := _handler_argument(base)):
            if _is_variable(found):
                return bound.get(found, found)
            free = () if isinstance(found, type) else getattr(found, "__parameters__", ())
            return found[tuple(bound.get(name, name) for name in free)] if free else found
    return None


def _is_variable(annotation: Any) -> bool:
    return type(annotation).__name__ == "TypeVar"
