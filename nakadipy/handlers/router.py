"""The router, on which users say which handler gets each event type."""

import inspect
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from nakadipy.errors import SettingsError

F = TypeVar("F")

Key: TypeAlias = Callable[[Any], Hashable]
Around: TypeAlias = Callable[[Any], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
ExceptionClasses: TypeAlias = type[Exception] | Iterable[type[Exception]]
RouteName: TypeAlias = str | None
"""An event type, or None for the default route."""


@dataclass(frozen=True)
class Route:
    """A handler as it was added to a router."""

    handler: object
    key: Key | None = None
    event_class: Any = None


@dataclass(frozen=True)
class CallRules:
    """What a router applies to every call of its handlers."""

    retry_on: tuple[type[Exception], ...] = ()
    reject_on: tuple[type[Exception], ...] = ()
    around: Around | None = None


class Router:
    """A handler that passes each event type to a handler of its own.

    It runs wherever a handler does. Add all routes before that. If the subscription has an event
    type with no route, and there is no default, the client ends with `SettingsError` at its start.

    A route is an `EventHandler` or a batch `Handler`, as an instance or a class, or a function of
    `(event, info)`. A function takes batches only if it is annotated with a list or `BatchInfo`.
    Its events are decoded as the annotation of its first parameter says, and otherwise as dicts.

    Args:
        default: The handler of the event types that have no route. To use the other arguments with
            a single handler, give it here.
        retry_on: Exception classes that are to count as `Retry`.
        reject_on: Exception classes that are to count as `Reject`. If an exception matches both
            lists, the class that is nearest to its own decides.
        around: A function that gets each call's `info`, and returns a context manager inside which
            the call is made, such as a transaction. It may be an async one if all handlers are.
            The calls of async handlers share a thread, so theirs must not be tied to one.
        on_start: A plain or async function that is called before any handler starts. Open there
            what the handlers share, such as a connection pool. It is called once for each router,
            and a factory makes a router for each thread.
        on_stop: The same for the end, after all handlers have stopped.

    Raises:
        SettingsError: An argument is not of the kind that is described here.

    Example:
        from nakadipy import DataChange, EventInfo, Router

        router = Router(retry_on=ConnectionError)

        @router.on("customer.changed", key=lambda change: change.data["id"])
        def changed(change: DataChange, info: EventInfo) -> None:
            print(change.data_op, change.data)
    """

    def __init__(
        self,
        default: object = None,
        *,
        retry_on: ExceptionClasses = (),
        reject_on: ExceptionClasses = (),
        around: Around | None = None,
        on_start: Callable[[], object] | None = None,
        on_stop: Callable[[], object] | None = None,
    ) -> None:
        if on_start is not None:
            self.on_start = on_start
        if on_stop is not None:
            self.on_stop = on_stop
        self._routes: dict[RouteName, Route] = {} if default is None else {None: Route(default)}
        self._rules = rules = CallRules(
            _exception_classes("retry_on", retry_on),
            _exception_classes("reject_on", reject_on),
            around,
        )
        if both := [kind.__name__ for kind in rules.retry_on if kind in rules.reject_on]:
            raise SettingsError([f"{both[0]} is in retry_on and in reject_on; keep one of them"])
        yields = inspect.isgeneratorfunction(around) or inspect.isasyncgenfunction(around)
        if yields or not (around is None or callable(around)):
            problem = "around must be a function of (info) that returns a context manager"
            raise SettingsError([f"{problem}; if it yields, decorate it with @contextmanager"])

    def add(
        self, event_type: str, handler: object, *, key: Key | None = None, event_class: Any = None
    ) -> None:
        """Pass an event type to a handler.

        Args:
            event_type: The event type's name.
            handler: An `EventHandler`, a `Handler`, a class of either, or a function.
            key: A function that gives an event's key, in place of `EventHandler.key`.
            event_class: What the events are decoded as, in place of what the handler declares.

        Raises:
            SettingsError: The event type has a route already, or its name is not text.
        """
        _check_name(event_type)
        if event_type in self._routes:
            raise SettingsError(
                [f"{event_type} has a route already; call the second handler from the first"]
            )
        self._routes[event_type] = Route(handler, key, event_class)

    def on(
        self, event_type: str, *, key: Key | None = None, event_class: Any = None
    ) -> Callable[[F], F]:
        """A decorator that does what `add` does, and leaves the function or class as it is."""
        _check_name(event_type)

        def decorate(handler: F) -> F:
            self.add(event_type, handler, key=key, event_class=event_class)
            return handler

        return decorate


def _check_name(event_type: object) -> None:
    if not isinstance(event_type, str) or not event_type:
        raise SettingsError(['a route needs one event type, as in router.on("order.created")'])


def _exception_classes(name: str, given: Any) -> tuple[type[Exception], ...]:
    classes = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in classes):
        raise SettingsError([f"{name} takes an exception class, or several, such as OSError"])
    return classes
