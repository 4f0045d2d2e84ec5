"""OpenTelemetry spans, once the application has set a tracer provider."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from nakadipy.model import Cursor

_MAX_LINKS = 128


class _Metadata(msgspec.Struct):
    span_ctx: dict[str, str]


class _Traced(msgspec.Struct):
    metadata: _Metadata


_decode = msgspec.json.Decoder(_Traced).decode


def is_tracing() -> bool:
    """Whether the application has set an OpenTelemetry tracer provider."""
    # Whoever sets a provider has imported the library, so we never need to be the first.
    trace: Any = sys.modules.get("opentelemetry.trace")
    if not hasattr(trace, "get_tracer_provider"):
        return False
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def current_span_ctx() -> dict[str, str]:
    """The active span, in the form of an event's `metadata.span_ctx`. Empty if there is none."""
    carrier: dict[str, str] = {}
    if is_tracing():
        from opentelemetry import baggage, propagate

        # Baggage can hold a user's data, and an event is stored for days and read by other teams.
        propagate.inject(carrier, baggage.clear())
    return carrier


def mark_span_failed(reason: str) -> None:
    if is_tracing():
        from opentelemetry import trace

        trace.get_current_span().set_status(trace.StatusCode.ERROR, reason)


@contextmanager
def batch_span(
    subscription_id: str, cursor: "Cursor", events: Sequence[msgspec.Raw]
) -> Iterator[None]:
    """Run the block in a consumer span that links to the spans of the events' producers."""
    from opentelemetry import context, trace

    attributes: dict[str, str | int] = {
        "messaging.system": "nakadi",
        "messaging.operation.type": "process",
        "messaging.destination.name": cursor.event_type,
        "messaging.destination.partition.id": cursor.partition,
        "messaging.destination.subscription.name": subscription_id,
        "messaging.batch.message_count": len(events),
        "messaging.nakadi.offset": cursor.offset,
    }
    with trace.get_tracer("nakadipy").start_as_current_span(
        f"process {cursor.event_type}",
        context.Context(),
        trace.SpanKind.CONSUMER,
        attributes,
        # At the start, so that a sampler can follow the producers' decisions.
        [trace.Link(origin) for origin in _origins(events)],
    ):
        yield


def _origins(events: Sequence[msgspec.Raw]) -> list[Any]:
    """The distinct span contexts in the events' `metadata.span_ctx`, up to `_MAX_LINKS`."""
    from opentelemetry import context, propagate, trace

    origins: dict[tuple[int, int], Any] = {}
    last = None
    for raw in events:
        # Neither a malformed event nor a propagator that raises may stop the batch's handling.
        with suppress(Exception):
            if (carrier := _decode(raw).metadata.span_ctx) == last:
                continue
            last = carrier
            found = trace.get_current_span(propagate.extract(carrier, context.Context()))
            if (origin := found.get_span_context()).is_valid:
                origins[origin.trace_id, origin.span_id] = origin
        if len(origins) == _MAX_LINKS:
            break
    return list(origins.values())
