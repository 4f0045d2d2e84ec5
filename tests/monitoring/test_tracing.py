import json
import sys

import pytest
import structlog

from nakadipy import AfterBatchAction
from tests.helpers.scripted import SUBSCRIPTION, line, stream

# In a process of its own, because a tracer provider can be set only once.
TRACED = """
    import json, sys
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
    import structlog
    from nakadipy import AfterBatchAction, EventTypeDefinition, HandlerError, Publisher
    from nakadipy.testing import NakadiFixture

    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(provider)
    tracer = trace.get_tracer("shop")

    with NakadiFixture() as nakadi:
        connector = nakadi.connector(owning_application="shop")
        for name in ("orders", "invoices"):
            connector.event_types.create(EventTypeDefinition(name=name))
        for name, count in (("checkout", 2), ("import", 1)):
            with tracer.start_as_current_span(name):
                Publisher("orders", connector).publish([{}] * count)
        nakadi.publish("orders", [{}, {"metadata": {"span_ctx": {"traceparent": "nonsense"}}}])

        async def forward(events, info):
            with tracer.start_as_current_span("invoice"):
                Publisher("invoices", connector).publish(events[:1])
            return AfterBatchAction.CONTINUE

        nakadi.drain(forward, "orders", batch_limit=5, use_concurrent_worker=sys.argv[1] == "True")
        try:
            policy = "skip" if sys.argv[1] == "True" else "stop"
            nakadi.drain(lambda events, info: 1 / 0, "invoices", on_error=policy)
        except HandlerError:
            pass

    names = {span.context.span_id: span.name for span in spans.get_finished_spans()}
    print(json.dumps({
        span.name: {
            "parent": span.parent and names[span.parent.span_id],
            "links": [names[link.context.span_id] for link in span.links],
            "status": span.status.status_code.name,
            "count": span.attributes.get("messaging.batch.message_count"),
        }
        for span in spans.get_finished_spans()
    }))
"""


def test_a_trace_runs_from_the_publisher_through_each_batch(command, both_workers):
    command.write("traced.py", TRACED)
    process = command.run(
        "traced.py", both_workers["use_concurrent_worker"], program=sys.executable
    )
    spans = json.loads(process.out)
    assert spans["process orders"] == {
        "parent": None,
        "links": ["checkout", "import"],
        "status": "UNSET",
        "count": 5,
    }
    assert spans["invoice"]["parent"] == "process orders"
    assert (spans["process invoices"]["links"], spans["process invoices"]["status"]) == (
        ["invoice"],
        "ERROR",
    )


def test_a_plain_consumer_loads_neither_opentelemetry_nor_prometheus(command):
    program = """if True:
        import sys
        from nakadipy import AfterBatchAction
        from nakadipy.testing import NakadiFixture
        with NakadiFixture() as nakadi:
            nakadi.publish("orders", [{}])
            nakadi.drain(lambda events, info: AfterBatchAction.CONTINUE)
        sys.exit(len(sys.modules.keys() & {"opentelemetry", "prometheus_client"}))
    """
    assert command.run("-c", program, program=sys.executable).code == 0


@pytest.mark.parametrize("is_async", [False, True])
def test_a_handlers_log_lines_say_which_batch_they_are_about(server, start, both_workers, is_async):
    bound = []

    def handle(events, info):
        bound.append(structlog.contextvars.merge_contextvars(None, "info", {}))
        return AfterBatchAction.CONTINUE

    async def handle_async(events, info):
        return handle(events, info)

    handler = handle_async if is_async else handle
    handler.on_stop = lambda: bound.append(structlog.contextvars.get_contextvars())
    server.streams.answer(stream(line(7, partition="3")))
    client = start(handler, **both_workers)
    server.wait_for_commit(7)
    client.stop()
    client.join(20)
    place = {"event_type": "orders", "partition": "3", "offset": "7"}
    assert bound == [{"subscription_id": SUBSCRIPTION} | place, {}]


def test_baggage_is_not_stored_in_events(command):
    command.write(
        "traced.py",
        """
        from opentelemetry import baggage, context, trace
        from opentelemetry.sdk.trace import TracerProvider
        from nakadipy import Publisher, business_event
        from nakadipy.testing import NakadiFixture

        trace.set_tracer_provider(TracerProvider())
        context.attach(baggage.set_baggage("user", "jane@example.org"))
        with NakadiFixture() as nakadi, trace.get_tracer("shop").start_as_current_span("checkout"):
            Publisher("orders").publish([{}, business_event({})])
            print(*(list(event["metadata"]["span_ctx"]) for event in nakadi.events("orders")))
            print(baggage.get_baggage("user"))
        """,
    )
    out = command.run("traced.py", program=sys.executable).out
    assert out == "['traceparent'] ['traceparent']\njane@example.org\n"
