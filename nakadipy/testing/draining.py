"""Runs a client until it has nothing more to do. This is the work of `NakadiFixture.drain`."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any, get_origin

from nakadipy.client import NakadiClient
from nakadipy.connector import HttpConnector
from nakadipy.errors import HandlerError
from nakadipy.handlers.sources import defined_hooks
from nakadipy.local.files.holding import HoldTimeout
from nakadipy.monitoring.metrics import Metrics
from nakadipy.service.waiting import TICK_SECS
from nakadipy.testing.metadata import asks_for_metadata

_CLIENT_ARGUMENTS = {"handler_factory", "event_class", "dead_letter_sink"}
_POLL_SECS = 0.005


def split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split the options of `drain` into the client's own arguments, and the settings."""
    arguments = {name: options[name] for name in options.keys() & _CLIENT_ARGUMENTS}
    return arguments, {name: options[name] for name in options.keys() - _CLIENT_ARGUMENTS}


def client_for(
    handler: Any,
    connector: HttpConnector,
    arguments: dict[str, Any],
    add_metadata: Callable[[], None],
) -> NakadiClient:
    """Create the client. If its handler asks for metadata, `add_metadata` is called first."""

    def inspect(made: Any) -> Any:
        if asks_for_metadata(made, arguments.get("event_class")):
            add_metadata()
        return made

    factory: Any = arguments.get("handler_factory")
    # What a function makes is only known once the client has called it.
    is_function = callable(factory) and not isinstance(get_origin(factory) or factory, type)
    if is_function:
        arguments = arguments | {"handler_factory": wraps(factory)(lambda: inspect(factory()))}
    client = NakadiClient(handler, settings=connector.settings, connector=connector, **arguments)
    if not is_function:
        inspect(factory if handler is None else handler)
    return client


def finish(client: NakadiClient, handler: Any, lag: Callable[[], int], timeout: float) -> Metrics:
    """Let a started client run until `lag` returns 0 or it ends, and return its final metrics."""
    may_tick = handler is None or "on_tick" in defined_hooks(handler)
    # `on_tick` may yet commit what the handler holds, so it is given time for two ticks.
    hold_secs = 2.5 * TICK_SECS if may_tick else 0
    try:
        stopped_by_itself = _wait(client, lag, timeout, hold_secs)
    finally:
        client.stop()
    if not client.join(timeout):
        raise TimeoutError(f"the handler had not returned {timeout:g} s after the stop")
    if not stopped_by_itself and (left := lag()):
        raise HandlerError(
            f"{left:,} events were never committed. After CONTINUE_NO_CHECKPOINT, "
            "call info.checkpoint(), for instance from on_tick and on_stop, and before "
            f"max_uncommitted_events ({client.settings.uncommitted_limit:,}) are held"
        )
    return client.metrics()


def _wait(client: NakadiClient, lag: Callable[[], int], timeout: float, hold_secs: float) -> bool:
    """Wait until the client has nothing more to do, and return whether it ended by itself.

    A handler that holds back all the events that it can get has `hold_secs` to commit some.
    """
    deadline = time.monotonic() + timeout
    holding = HoldTimeout(client.settings.uncommitted_limit, hold_secs)
    while not client.join(_POLL_SECS):
        # The events left are counted on both sides of the metrics. With one count, a commit or a
        # publish in between could make it seem that the handler holds them all.
        left_before, metrics, left_after = lag(), client.metrics(), lag()
        now, left = time.monotonic(), max(left_before, left_after)
        if not left or holding.is_stuck(
            now, committed=metrics.committed_events, held=metrics.held_events, left=left
        ):
            return False
        if now > deadline:
            raise TimeoutError(
                f"{left:,} events were still uncommitted after {timeout:g} s. "
                "If the handler publishes, name the event types that it should read"
            )
    return True
