"""Bounds the HTTP requests that a thread makes on a service's behalf.

A connector's methods are public, and users implement and wrap them, so they cannot be given a
deadline or a stop token as an argument. The caller opens a `RequestScope` instead, and the
transport finds it through the thread, however many layers lie in between.
"""

import math
import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from nakadipy.service.calls import Call
from nakadipy.service.context import ServiceContext
from nakadipy.service.stop import Stopped

T = TypeVar("T")

POLL_SECS = 0.25
"""How often a wait for a server looks whether a stop has ended it."""


class _Current(threading.local):
    # Not a context variable: the user's asyncio tasks would inherit that, and outlive the scope.
    scope: "RequestScope | None" = None


_current = _Current()


class RequestScope:
    """A block of code whose requests end by a common deadline, or when the service stops.

    At the deadline a request fails as it does after its own timeout, and is not retried. After a
    stop it raises `Stopped`.

    Args:
        name: What the log and health call the block if it is slow. Without a name, only its calls
            of the token provider are tracked, which suits a block that may retry for hours.
        secs: The time for all of the block's requests, with their retries.
        grace_secs: How long a stop waits for the block.
        retries: Whether the connector may repeat a request that has failed.
    """

    def __init__(
        self,
        context: ServiceContext,
        name: str | None = None,
        *,
        secs: float = math.inf,
        grace_secs: float = 0,
        retries: bool = True,
    ) -> None:
        self._context = context
        self._name = name
        self._grace_secs = grace_secs
        self._retries = retries
        self._began_at = time.monotonic()
        self._deadline = self._began_at + secs
        self._call: Call | None = None

    def __enter__(self) -> Self:
        self._outer, _current.scope = _current.scope, self
        if self._name is not None:
            self._call = self._context.calls.begin(self._name, is_request=True)
        return self

    def __exit__(self, *_: object) -> None:
        _current.scope = self._outer
        if self._call is not None:
            self._context.calls.end(self._call)


def is_in_scope() -> bool:
    return _current.scope is not None


def secs_left() -> float:
    """The time until the deadline of this thread's scope. Infinite outside any."""
    scope = _current.scope
    return math.inf if scope is None else scope._deadline - time.monotonic()


def allows_retry(wait_secs: float) -> bool:
    """Whether this thread's scope lets a request be repeated after that wait."""
    scope = _current.scope
    return scope is None or (scope._retries and wait_secs < secs_left())


def raise_if_stopped() -> None:
    """Raise `Stopped` if this thread is in a scope that a stop no longer waits for."""
    scope = _current.scope
    if scope is not None and scope._context.stop.has_waited(scope._grace_secs, scope._began_at):
        raise Stopped


def wait_for(event: threading.Event, seconds: float) -> bool:
    """`event.wait(seconds)`, cut short by this thread's scope as a request would be."""
    until = time.monotonic() + min(seconds, secs_left())
    while (left := until - time.monotonic()) > 0 and not event.wait(min(left, POLL_SECS)):
        raise_if_stopped()
    return event.is_set()


def ask_token_provider(get_token: Callable[[], T]) -> T:
    """Call the token provider, which may be the user's code, so that a hang in it shows."""
    scope = _current.scope
    if scope is None or scope._call is not None:
        return get_token()
    return scope._context.calls.make("the token provider", get_token)
