"""`Retry` and `retry_on` in a topology."""

import json
import signal
from datetime import timedelta
from types import SimpleNamespace

import pytest

from nakadipy import Reject, Retry
from nakadipy.streams import (
    DeserializationError,
    ProcessingError,
    Processor,
    SchemaRegistryError,
    StreamsBuilder,
    TopologyError,
    key_value_store,
)
from nakadipy.testing import TopologyTestDriver
from tests.helpers.waiting import wait_until


class Flaky:
    """Raises the errors in turn, and then returns the result."""

    def __init__(self, *errors, result=True):
        self.errors, self.result, self.calls = list(errors), result, 0

    def __call__(self, value):
        self.calls += 1
        if self.errors:
            raise self.errors.pop(0)
        return self.result


def run(builder):
    with TopologyTestDriver(builder.build()) as driver:
        driver.send("in", "k", 1)
        return [record.value for record in driver.read("out")], driver.dropped


@pytest.mark.parametrize(
    ("step", "result"),
    [
        ("map_values", 1),
        ("map", ("k", 1)),
        ("flat_map_values", [1]),
        ("flat_map", [("k", 1)]),
        ("filter", True),
        ("filter_not", False),
        ("select_key", "k"),
        ("peek", None),
    ],
)
def test_only_the_failed_call_is_repeated(step, result):
    builder = StreamsBuilder(on_processing_error="skip", retry_on=OSError)
    group = ExceptionGroup("both", [ValueError(), Retry()])
    flaky = Flaky(Retry(after=3600), ConnectionError(), group, result=result)
    before, after = Flaky(), Flaky(Retry(), Retry())
    counts = builder.stream("in").peek(before).group_by_key().count().to_stream()
    getattr(counts, step)(flaky).peek(after).to("out")
    assert run(builder) == ([1], {})
    assert (before.calls, flaky.calls, after.calls) == (1, 4, 3)


@pytest.mark.parametrize("step", ["map_values", "flat_map_values"])
def test_another_error_after_a_retry_goes_to_the_policy_once(step):
    failures = []
    builder = StreamsBuilder(
        on_processing_error=lambda it: failures.append(it.error) or "skip", retry_on=Exception
    )
    getattr(builder.stream("in"), step)(Flaky(OSError(), last := Reject())).to("out")
    assert (run(builder), failures) == (([], {"skipped": 1}), [last])


def test_a_joiner_is_retried():
    builder, flaky = StreamsBuilder(), Flaky(Retry(), result=5)
    builder.stream("in").left_join(builder.table("rows"), lambda left, _: flaky(left)).to("out")
    assert run(builder) == ([5], {})


def test_an_outage_in_an_aggregator_is_neither_skipped_nor_retried():
    builder, flaky = StreamsBuilder(on_processing_error="skip"), Flaky(Retry())
    builder.stream("in").group_by_key().aggregate(int, lambda v, _: flaky(v)).to_stream().to("out")
    with pytest.raises(ProcessingError, match="cannot be retried"):
        run(builder)


def test_the_driver_does_not_retry_for_ever():
    builder = StreamsBuilder()
    builder.stream("in").map_values(Flaky(*[Retry("down")] * 100)).to("out")
    with pytest.raises(ProcessingError, match=r"offset 0: .*down.* gives up after 100 attempts"):
        run(builder)


def test_a_processor_its_punctuator_and_its_hook_are_retried():
    flaky = {name: Flaky(Retry(), Retry()) for name in ("process", "punctuator", "hook")}

    class Calling(Processor):
        stores = (key_value_store("calls"),)

        def init(self, context):
            context.schedule(timedelta(hours=1), lambda _: self.call("punctuator"))

        def process(self, key, value):
            self.call("process")

        def before_commit(self):
            if self.context.stream_time_ms is not None:
                self.call("hook")

        def call(self, name):
            calls = self.context.store("calls")
            number = (calls.get("all") or 0) + 1
            flaky[name](name)
            calls.put("all", number)
            self.context.forward("k", [name, number])

    builder = StreamsBuilder()
    builder.stream("in").process(Calling).to("out")
    assert run(builder) == ([["process", 1], ["punctuator", 2], ["hook", 3]], {})


@pytest.mark.parametrize("attempt", [1, 2])
@pytest.mark.parametrize(
    "effect", [lambda it: it.forward("k", 1), lambda it: it.store("rows").put("k", 1)]
)
def test_a_processor_that_has_had_an_effect_is_not_called_again(effect, attempt):
    calls = []

    class Hasty(Processor):
        stores = (key_value_store("rows"),)

        def process(self, key, value):
            calls.append(value)
            if len(calls) == attempt:
                effect(self.context)
            raise Retry

    builder = StreamsBuilder(on_processing_error="skip")
    builder.stream("in").process(Hasty).to("out")
    with pytest.raises(ProcessingError, match="Make the calls that can fail first"):
        run(builder)
    assert len(calls) == attempt


@pytest.mark.parametrize("given", ["OSError", OSError(), [KeyboardInterrupt], None])
def test_retry_on_takes_only_classes_of_exceptions(given):
    with pytest.raises(TopologyError, match="classes of exceptions"):
        StreamsBuilder(retry_on=given)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (Retry(), ProcessingError),
        (OSError(), ProcessingError),
        (SchemaRegistryError("no"), SchemaRegistryError),
    ],
)
@pytest.mark.parametrize(
    "group",
    [
        lambda table, call: table.map_values(call).group_by(lambda value: ("all", value)),
        lambda table, call: table.group_by(lambda value: ("all", call(value))),
    ],
)
def test_an_outage_does_not_leave_a_deleted_row_in_an_aggregate(drive, group, error, kind):
    builder, flaky = StreamsBuilder(on_processing_error="skip", retry_on=OSError), Flaky()
    group(builder.table("in", name="rows"), flaky).count().to_stream().to("out")
    driver = drive(builder)
    driver.send("in", "k", 1)
    flaky.errors.append(error)
    with pytest.raises(kind):
        driver.send("in", "k", None)


def failing_serde(call):
    return SimpleNamespace(serialize=call, deserialize=call)


@pytest.mark.parametrize(
    ("add", "kind"),
    [
        (lambda it, call: it.stream("in", timestamp=call).to("out"), DeserializationError),
        (
            lambda it, call: it.stream("in", value_serde=failing_serde(call)).to("out"),
            DeserializationError,
        ),
        (
            lambda it, call: it.stream("in").to("out", value_serde=failing_serde(call)),
            ProcessingError,
        ),
    ],
)
def test_no_policy_skips_a_retry_that_is_raised_outside_a_step(drive, add, kind):
    builder = StreamsBuilder(on_processing_error="skip", on_deserialization_error="skip")
    add(builder, Flaky(Retry()))
    with pytest.raises(kind, match="cannot be retried"):
        drive(builder).send("in", "k", b"1", value_serde="bytes")


def calling(function, method="process"):
    methods = {"process": lambda self, key, value: None, method: lambda self, *_: function(1)}
    return type("Calling", (Processor,), methods)


each_kind_of_step = pytest.mark.parametrize(
    "add",
    [
        lambda stream, call: stream.map_values(call),
        lambda stream, call: stream.map_values(call, concurrency=2),
        lambda stream, call: stream.foreach_batch(call),
        lambda stream, call: stream.process(calling(call)),
        lambda stream, call: stream.process(calling(call, "before_commit")),
        lambda stream, call: stream.group_by_key().aggregate(int, lambda value, _: call(value)),
    ],
)


@each_kind_of_step
def test_an_error_of_the_schema_registry_is_neither_retried_nor_skipped(add):
    builder = StreamsBuilder(on_processing_error="skip", retry_on=Exception)
    add(builder.stream("in"), Flaky(SchemaRegistryError("refused")))
    with pytest.raises(SchemaRegistryError):
        run(builder)


@each_kind_of_step
def test_an_outage_is_told_with_the_users_line(add):
    builder = StreamsBuilder()
    add(builder.stream("in"), Flaky(*[Retry()] * 100))
    with pytest.raises(ProcessingError, match=r"^\S*test_retries.py:\d+: [a-z-]+1 failed on "):
        run(builder)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda context: context.forward("other", 1),
        lambda context: context.forward("k", 1, to="nobody"),
        lambda context: context.store("nothing"),
        lambda context: ("k", 1),
    ],
)
def test_a_processors_misuse_is_told_with_the_users_line(misuse):
    class Misusing(Processor):
        def process(self, key, value):
            return misuse(self.context)

    builder = StreamsBuilder()
    builder.stream("in").process_values(Misusing, name="mine")
    with pytest.raises(TopologyError, match=r"test_retries.py:\d+: mine "):
        run(builder)


@pytest.mark.parametrize("arguments", [["run", "app:topology"], ["show", "app:topology", "calls"]])
def test_a_local_run_waits_and_a_signal_ends_the_wait(command, arguments):
    program = """
        from nakadipy import Retry
        from nakadipy.streams import StreamsBuilder

        waits = {1: [0.01] * 101, 2: [3600]}

        def call(value):
            if waits[value["n"]]:
                if value["n"] == 2:
                    open("waiting", "w").close()
                raise Retry(after=waits[value["n"]].pop())
            return value["n"]

        builder = StreamsBuilder()
        called = builder.stream("in").map_values(call).select_key(str)
        called.to_table(name="calls").to_stream().to("out")
        topology = builder.build()
    """
    command.write("app.py", program)
    command.write("in.jsonl", '{"n": 1}\n{"n": 2}\n')
    process = command.start("streams", *arguments, "--local", "in=in.jsonl")
    wait_until((command.folder / "waiting").exists, timeout=60)
    process.popen.send_signal(signal.SIGTERM)
    assert process.code == 0
    assert [json.loads(line)["value"] for line in process.out.splitlines()] == [1]
    assert "stopped while a step was waiting" in process.err
