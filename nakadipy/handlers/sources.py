"""Checks what the user gave as a handler, a factory or a router, and takes it apart."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, cast, get_origin

from typing_extensions import is_typeddict

from nakadipy.connector.stream.decoding import Decode, DecodeLine, decoder_for, line_decoder_for
from nakadipy.errors import SettingsError
from nakadipy.handlers.annotations import (
    annotated_event_class,
    name_of,
    takes_events,
    type_argument,
)
from nakadipy.handlers.event_handler import EventFunction, EventHandler
from nakadipy.handlers.handler import Done, Handler, HandlerFunction
from nakadipy.handlers.router import CallRules, Key, Route, RouteName, Router

HandlerLike: TypeAlias = Handler[Any] | HandlerFunction | EventHandler[Any] | EventFunction | Router
Hooks: TypeAlias = Mapping[str, Callable[[], Done]]

_HOOKS = ("on_start", "on_tick", "on_stream_end", "on_stop")
_BUFFER_HOOKS = ("on_tick", "on_stream_end")


@dataclass(frozen=True)
class HandlerParts:
    """A handler instance or function, taken apart and checked.

    Attributes:
        hooks: Only those that the handler defines.
        per_event: Whether `handle` takes one event, and not a batch.
        caution: What to warn of when it starts.
    """

    handle: Callable[[Any, Any], Any]
    event_class: Any
    decode: Decode
    decode_line: DecodeLine | None
    hooks: Hooks
    per_event: bool
    key: Key | None
    caution: str | None


@dataclass(frozen=True, eq=False)
class HandlerSource:
    """Where handlers come from. It has exactly one of `parts`, `factory` and `routes`.

    Attributes:
        parts: One instance, which all threads share.
        factory: Makes an instance, or a router, for each thread.
        routes: A router's sources. One handler has one source, however many routes lead to it.
        hooks: A router's own.
        rules: The router's, if this is the source of a route.
    """

    parts: HandlerParts | None = None
    factory: Callable[[], object] | None = None
    routes: "Mapping[RouteName, HandlerSource] | None" = None
    hooks: Hooks = field(default_factory=dict)
    event_class: Any = None
    key: Key | None = None
    rules: CallRules | None = None

    @property
    def is_async_class(self) -> bool:
        """Whether the factory is an async handler's class, to be instantiated on the loop."""
        return is_async(getattr(self.factory, "handle", None))

    def of_instance(self, handler: object) -> "HandlerSource":
        """The source of an instance or function, such as one that the factory has made."""
        if not isinstance(handler, Router):
            return replace(self, parts=_parts_of(handler, self), factory=None)
        if self.rules is not None:
            raise SettingsError(["a Router cannot be a route; add its handlers to the outer one"])
        if self.event_class is not None:
            raise SettingsError(["give event_class to the routes of a Router, not to the whole"])
        return HandlerSource(routes=_routes_of(handler), hooks=_hooks_of(handler))


def handler_source(
    handler: object, factory: Callable[[], object] | None = None, event_class: Any = None
) -> HandlerSource:
    """Check what the user gave as a handler or a factory. Raises `SettingsError`."""
    if (handler is None) == (factory is None):
        raise SettingsError(["give the client either a handler or a handler_factory"])
    return _fill(HandlerSource(factory=factory, event_class=event_class), handler)


def defined_hooks(handler: object) -> dict[str, Callable[[], Done]]:
    """The hooks of a handler, of its class or of a router's handlers, but not the empty ones."""
    routes = handler._routes.values() if isinstance(handler, Router) else ()
    return {
        name: hook
        for owner in (handler, *(route.handler for route in routes))
        for name in _HOOKS
        if (hook := _own_method(owner, name)) is not None
    }


def is_async(function: object) -> bool:
    call = inspect.getattr_static(type(function), "__call__", None)
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(call)


def _fill(source: HandlerSource, handler: object) -> HandlerSource:
    kind = get_origin(handler) or handler  # `Batching[Order]` is as good as a class
    if isinstance(kind, type):
        if not ({"handle", "__call__"} & set(dir(kind)) or issubclass(kind, Router)):
            raise SettingsError(
                [f"{kind.__name__} is not a Handler: it has no method handle(events, info)"]
            )
        source = replace(source, factory=cast("Callable[[], object]", handler))
    if source.factory is None:
        return source.of_instance(handler)
    _check_call(get_origin(source.factory) or source.factory)
    if source.event_class is not None:
        decoder_for(source.event_class)
    return source


def _routes_of(router: Router) -> dict[RouteName, HandlerSource]:
    if not router._routes:
        raise SettingsError(["the Router has no routes; import the modules that add them first"])
    if hook := next((name for name in _BUFFER_HOOKS if hasattr(router, name)), None):
        raise SettingsError([f"a Router's {hook} is never called; define it on a route's handler"])
    if router._rules.around is not None:
        _check_call(router._rules.around, "info")
    known: list[tuple[Route, HandlerSource]] = []
    return {name: _source_of(route, router._rules, known) for name, route in router._routes.items()}


def _source_of(
    route: Route, rules: CallRules, known: list[tuple[Route, HandlerSource]]
) -> HandlerSource:
    """A handler with several routes is made once, and has its hooks called once."""
    twins = [(other, source) for other, source in known if other.handler is route.handler]
    for other, source in twins:
        if other == route:
            return source
    blank = HandlerSource(event_class=route.event_class, key=route.key, rules=rules)
    source = _fill(blank, route.handler)
    if twins and source.parts is not None:
        source = replace(source, parts=replace(source.parts, hooks={}))
    known.append((route, source))
    return source


def _parts_of(handler: object, source: HandlerSource) -> HandlerParts:
    handle: Any = getattr(handler, "handle", handler)
    if not callable(handle):
        raise SettingsError(
            [f"a {type(handler).__name__} is neither a Handler nor a function of (events, info)"]
        )
    is_routed = source.rules is not None
    per_event = _is_per_event(handler, handle, by_default=is_routed and handle is handler)
    _check_call(handle, "event" if per_event else "events", "info")
    hooks = _hooks_of(handler)
    key = source.key or (_own_method(handler, "key") if per_event else None)
    if per_event:
        _check_event_handler(handler, hooks, key)
    elif key is not None:
        raise SettingsError([f"{name_of(handle)} takes batches, so it cannot have a key"])
    event_class, caution = source.event_class, None
    if event_class is None:
        event_class = type_argument(handler, EventHandler if per_event else Handler)
    if event_class is None and (per_event or is_routed):
        event_class = annotated_event_class(handle, per_event=per_event)
    elif event_class is None:
        caution = _ignored_annotation(handle)
    event_class = dict if event_class is None else event_class
    decode = decoder_for(event_class)
    decode_line = None if per_event else line_decoder_for(event_class)
    return HandlerParts(handle, event_class, decode, decode_line, hooks, per_event, key, caution)


def _hooks_of(owner: object) -> Hooks:
    hooks = {name: hook for name in _HOOKS if (hook := _own_method(owner, name)) is not None}
    for name, hook in hooks.items():
        if not callable(hook):
            raise SettingsError([f"{name} must be a function, not a {type(hook).__name__}"])
        _check_call(hook)
    return hooks


def _is_per_event(handler: object, handle: Callable[..., object], *, by_default: bool) -> bool:
    if isinstance(handler, Handler | EventHandler):
        return isinstance(handler, EventHandler)
    says = takes_events(handle)
    return by_default if says is None else says


def _check_event_handler(handler: object, hooks: Hooks, key: Key | None) -> None:
    if hook := next((name for name in _BUFFER_HOOKS if name in hooks), None):
        raise SettingsError(
            [
                f"{name_of(handler)}.{hook} would never be called, because an event is done when "
                "handle returns. To hold events back, write a batch Handler"
            ]
        )
    if key is None:
        return
    if not callable(key) or is_async(key):
        raise SettingsError([f"the key of {name_of(handler)} must be a plain function of (event)"])
    _check_call(key, "event")


def _ignored_annotation(handle: Callable[..., object]) -> str | None:
    """A warning for a batch handler that is annotated with a class, but will get dicts.

    Outside a router, the annotation has never chosen the class, and programs rely on that.
    """
    with suppress(Exception):  # an annotation can be anything, and must not end such a program
        named = annotated_event_class(handle, per_event=False)
        is_class = isinstance(named, type) and not getattr(named, "_is_protocol", False)
        if not is_class or is_typeddict(named) or issubclass(dict, named):
            return None
        return (
            f"{name_of(handle)} is annotated with a list of {name_of(named)}, but gets dicts. To "
            "have its events decoded, subclass Handler[...], give event_class, or use a Router"
        )
    return None


def _own_method(handler: object, name: str) -> Any:
    """The method, unless it is missing or is the empty one of a base class."""
    method = getattr(handler, name, None)
    empty = (getattr(Handler, name, None), getattr(EventHandler, name, None))
    return None if getattr(method, "__func__", method) in empty else method


def _check_call(function: Callable[..., object], *arguments: str) -> None:
    """Refuse now what would fail, or silently do nothing, once events flow."""
    name = name_of(function)
    if inspect.isabstract(function):
        first = "event" if EventHandler in getattr(function, "__mro__", ()) else "events"
        raise SettingsError([f"{name} is abstract; define handle(self, {first}, info) in it"])
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise SettingsError([f"{name} yields, so calling it would run nothing; return instead"])
    try:
        inspect.signature(function).bind(*arguments)
    except ValueError:
        return  # a built-in with no readable signature
    except TypeError as error:
        call = f"{name}({', '.join(arguments)})"
        raise SettingsError([f"it must be possible to call {call}: {error}"]) from None
