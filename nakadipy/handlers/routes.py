"""Finds the handler of each event type. One that is no router is a router's default route."""

import functools
from collections.abc import Callable, Collection
from contextlib import ExitStack

from nakadipy.errors import SettingsError
from nakadipy.handlers.calling import StartedHandler, UserCode, instantiate
from nakadipy.handlers.router import RouteName
from nakadipy.handlers.sources import HandlerSource
from nakadipy.model import SubscriptionId
from nakadipy.service.event_loop import EventLoop
from nakadipy.service.waiting import Waiter
from nakadipy.subscription.context import ClientContext
from nakadipy.subscription.steering.inquiries import inquire
from nakadipy.support.text import nearest

_SECS_TO_ASK = 5.0


class StartedRoutes(dict[str, StartedHandler]):
    """The handlers that one thread has started, or those that all threads share.

    It maps an event type to its handler, and raises `SettingsError` for one that has no route.

    Attributes:
        names: The names of all routes, whether they are started here or not.
        handlers: Those that are started here.

    Args:
        shared: Whether to start the handlers that were given as instances, which threads share.
        own: Says by a route's name whether to start its handler, if each thread makes its own.
    """

    def __init__(
        self,
        source: HandlerSource,
        context: ClientContext,
        event_loop: EventLoop,
        *,
        shared: bool = True,
        own: Callable[[RouteName], bool] = lambda name: True,
    ) -> None:
        super().__init__()
        made, is_own = instantiate(source, context, event_loop), source.factory is not None
        routes = made.routes or {None: made}
        self.names = frozenset(routes)
        self.handlers: dict[RouteName, StartedHandler] = {}
        self._started: dict[HandlerSource, StartedHandler] = {}
        self._router_hooks = made.hooks if is_own or shared else {}
        self._code = UserCode(context, event_loop, on_loop=False)
        self._call_router("on_start")
        with ExitStack() as on_failure:
            on_failure.callback(self.hook, "on_stop")
            for name, route in routes.items():
                if own(name) if is_own or route.factory is not None else shared:
                    if route not in self._started:
                        self._started[route] = StartedHandler(route, context, event_loop)
                    self.handlers[name] = self._started[route]
            classes = {name: [it.parts.event_class] for name, it in self.handlers.items()}
            context.note_classes({name: classes.get(name, []) for name in routes})
            on_failure.pop_all()

    def find(self, event_type: str) -> StartedHandler | None:
        return self.handlers.get(event_type if event_type in self.names else None)

    def __missing__(self, event_type: str) -> StartedHandler:
        if (handler := self.find(event_type)) is None:
            raise unrouted([event_type], self.names)
        self[event_type] = handler
        return handler

    def defines(self, hook: str) -> bool:
        """Whether a batch handler among them has the hook."""
        return any(hook in it.parts.hooks and not it.per_event for it in self._started.values())

    def hook(self, name: str) -> None:
        """Call the hook of every handler, in the order of the routes, even if one raises."""
        with ExitStack() as calls:
            calls.callback(self._call_router, name)
            for handler in reversed(self._started.values()):
                calls.callback(handler.hook, name)

    def _call_router(self, name: str) -> None:
        if (hook := self._router_hooks.get(name)) is not None:
            self._code.call(name, None, hook)


class Routing:
    """Starts a client's handlers, and checks their routes against the subscription."""

    def __init__(
        self, source: HandlerSource, context: ClientContext, event_loop: EventLoop
    ) -> None:
        self.source = source
        self._context = context
        self._event_loop = event_loop
        self._names: Collection[RouteName] = ()
        self._is_checked = False

    def start(
        self, *, shared: bool = True, own: Callable[[RouteName], bool] = lambda name: True
    ) -> StartedRoutes:
        routes = StartedRoutes(self.source, self._context, self._event_loop, shared=shared, own=own)
        self._names = routes.names
        return routes

    def check(self, subscription_id: SubscriptionId, waiter: Waiter) -> None:
        """Raise `SettingsError` unless each of the subscription's event types has a route.

        If Nakadi does not tell them, an event type without a route shows at its first batch.
        """
        context, lookups = self._context, self._context.checks.lookups
        if self._is_checked or set(self._names) == {None}:
            return
        if not context.settings.subscription_id:
            self._check(context.settings.event_types)
        elif lookups is not None:
            ask = functools.partial(lookups.definition, subscription_id)
            if subscription := waiter.call(lambda: inquire(context, ask, _SECS_TO_ASK)):
                self._check(subscription.event_types)

    def _check(self, event_types: Collection[str]) -> None:
        context, names, self._is_checked = self._context, self._names, True
        unused = sorted(name for name in names if name is not None and name not in event_types)
        read = {name.split(":")[0] for name in context.settings.partitions} or set(event_types)
        if None not in names and (missing := sorted(read.difference(names))):
            raise unrouted(missing, unused)
        if unused:
            context.log.warning(
                "the Router has routes for event types that the subscription does not read",
                event_types=", ".join(unused),
            )


def unrouted(event_types: Collection[str], names: Collection[RouteName]) -> SettingsError:
    """The error for event types without a route. One of `names` may be a misspelling."""
    problems = []
    for event_type in event_types:
        guess = nearest(event_type, [name for name in names if name is not None])
        advice = f"correct the route {guess}, add one" if guess else "add one"
        problems.append(
            f"the Router has no route for the event type {event_type}; {advice}, "
            "or give the Router a default"
        )
    return SettingsError(problems)
