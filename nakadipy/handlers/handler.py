"""What users implement, and how the worker gets at its parts."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, cast, get_args, get_origin

from typing_extensions import TypeVar

from nakadipy.connector.stream.decoding import Decode, DecodeLine, decoder_for, line_decoder_for
from nakadipy.errors import SettingsError
from nakadipy.model import AfterBatchAction, BatchInfo

T = TypeVar("T", default=dict[str, Any])

Answer: TypeAlias = AfterBatchAction | Awaitable[AfterBatchAction]
Done: TypeAlias = Awaitable[None] | None

_HOOKS = ("on_start", "on_tick", "on_stream_end", "on_stop")


class Handler(ABC, Generic[T]):
    """The base class of the code that a client calls with each batch of events.

    The type argument says what events are decoded as. It can be a dataclass, a msgspec `Struct`, a
    `TypedDict` or a pydantic model, or `bytes` for the JSON as it was sent. Without one, events are
    dicts. Only `handle` is required.

    Any method may be `async def`. They are called one at a time, with one exception: the
    concurrent worker, if it is given an instance, calls `handle` for several partitions at once.
    An exception from a hook ends the client.

    Example:
        from dataclasses import dataclass
        from nakadipy import AfterBatchAction, BatchInfo, Handler

        @dataclass
        class Order:
            total: int

        class Revenue(Handler[Order]):
            def handle(self, events: list[Order], info: BatchInfo) -> AfterBatchAction:
                print(sum(order.total for order in events))
                return AfterBatchAction.CONTINUE
    """

    @abstractmethod
    def handle(self, events: list[T], info: BatchInfo) -> Answer:
        """Deal with one batch of one partition.

        If it raises, it is tried again a few times, and then `NAKADION_ON_ERROR` decides.

        Args:
            events: The batch's events, in order. The list is never empty.
            info: Where the batch came from, and its `checkpoint()`.

        Returns:
            What the client is to do next. `AfterBatchAction.CONTINUE` commits and goes on.
        """

    def on_start(self) -> Done:
        """A hook that is called once, before this handler's first batch."""

    def on_tick(self) -> Done:
        """A hook that is called about every second, between batches.

        It is also called while the stream is quiet or down, so a handler that buffers can flush
        here.
        """

    def on_stream_end(self) -> Done:
        """A hook that is called when a stream has ended, before any batch of the next one.

        What was not committed will come again, so forget it, along with its `BatchInfo`.
        `checkpoint()` works until this returns, unless Nakadi has dropped the stream or the client
        has failed. It then raises `StreamGoneError`, which you may let pass.
        """

    def on_stop(self) -> Done:
        """A hook that is called last, when the client ends.

        On a requested stop it takes the place of `on_stream_end`, and `checkpoint()` still works.
        """


HandlerFunction: TypeAlias = Callable[[list[Any], BatchInfo], Answer]
HandlerLike: TypeAlias = Handler[Any] | HandlerFunction


@dataclass(frozen=True)
class HandlerParts:
    """A handler instance or function, taken apart and checked."""

    handle: HandlerFunction
    decode: Decode
    decode_line: DecodeLine | None
    hooks: Mapping[str, Callable[[], Done]]
    """Only those that the handler defines."""


@dataclass(frozen=True)
class HandlerSource:
    """Where handlers come from: one instance that all threads share, or a factory for one each."""

    parts: HandlerParts | None
    factory: Callable[[], object] | None
    event_class: Any

    @property
    def is_async_class(self) -> bool:
        """Whether the factory is an async handler's class, to be instantiated on the loop."""
        return inspect.iscoroutinefunction(getattr(self.factory, "handle", None))


def handler_source(
    handler: object, factory: Callable[[], object] | None = None, event_class: Any = None
) -> HandlerSource:
    """Check what the user gave as a handler or a factory. Raises `SettingsError`."""
    if (handler is None) == (factory is None):
        raise SettingsError(["give the client either a handler or a handler_factory"])
    kind = get_origin(handler) or handler  # `Batching[Order]` is as good as a class
    if isinstance(kind, type):
        if not {"handle", "__call__"} & set(dir(kind)):
            raise SettingsError(
                [f"{kind.__name__} is not a Handler: it has no method handle(events, info)"]
            )
        factory = cast("Callable[[], object]", handler)
    if factory is None:
        return HandlerSource(handler_parts(handler, event_class), None, event_class)
    check_call(get_origin(factory) or factory)
    if event_class is not None:
        decoder_for(event_class)
    return HandlerSource(None, factory, event_class)


def handler_parts(handler: object, event_class: Any = None) -> HandlerParts:
    """Check an instance or function, and find its event class. Raises `SettingsError`."""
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
    return HandlerParts(handle, decoder_for(event_class), line_decoder_for(event_class), hooks)


def defined_hooks(handler: object) -> dict[str, Callable[[], Done]]:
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
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SettingsError([f"{name} yields, so calling it would run nothing; return instead"])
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
        # Not issubclass(), because a base may be a function, as NamedTuple is.
        is_handler = Handler in getattr(get_origin(base) or base, "__mro__", ())
        if is_handler and (found := _handler_argument(base)):
            if _is_variable(found):
                return bound.get(found, found)
            free = () if isinstance(found, type) else getattr(found, "__parameters__", ())
            return found[tuple(bound.get(name, name) for name in free)] if free else found
    return None


def _is_variable(annotation: Any) -> bool:
    return type(annotation).__name__ == "TypeVar"
