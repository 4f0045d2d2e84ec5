"""The engine: it compiles a task's steps into one loop for each input.

Most of a record's cost in Python is calls and objects, not work. Moving whole batches from step to
step would save those, but would reorder the calls of the user's functions. So a record still goes
depth first through all its steps before the next is read, and the steps are *fused* instead: each
writes its statements into one function (see `code`), and a record is four local variables. For
`stream("in").filter(f).map_values(g).to("out")`, that function is in outline:

    while queue and not is_time_up:
        message = queue.popleft()
        key, value = decode(message.key), decode(message.value)
        try:
            if f(value):
                try:
                    result = g(value)
                    try:
                        send("out", encode(key), encode(result), time_ms, headers)
                    except Exception as error:
                        fail(error, "sink", Record(key, result, time_ms, headers))
                except Exception as error:
                    fail(error, "map-values", Record(key, value, time_ms, headers))
        except Exception as error:
            fail(error, "filter", Record(key, value, time_ms, headers))

A `try` costs nothing until it catches, so each step has its own, and an error names that step and
what it was given. To see the real source, look at a traceback or step into it with a debugger.

A *chain* of fused steps ends at an operator that has only a `process` method, at a node with
several children, and at a stage. There a `Record` is built and a function is called, with which the
next chain begins. So a new operator needs no source of its own, unless it is on many hot paths.

Three more things make a record cheap. Kafka's messages are converted a batch at a time
(`kafka.readers`). Numbers that aggregates keep stay decoded until the commit (`state.aggregates`).
And the plan says which values need no decoding, and which keys can be read ahead (`lookahead`).
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

from msgspec.structs import astuple

from nakadipy.streams.records import LAST_TIME
from nakadipy.streams.runtime.code import Code, Fields
from nakadipy.streams.runtime.failures import FailureHandler
from nakadipy.streams.runtime.inputs import Input
from nakadipy.streams.runtime.operator import Forward, TaskContext, WriteCode, compiled

InputLoop: TypeAlias = Callable[[float, Callable[[], float]], tuple[bool, int]]
"""Processes an input's queue, which must not be empty, until a deadline on a clock.

It returns whether the deadline has come, and how many records it has processed.
"""

_DEEPEST = 12
"""Python allows twenty nested blocks, and one step can add six."""

_AFTER_TIMED_STEPS = """
    if slices.is_cut:  # the failures of its further results still name the message
        time.stream_ms = min(earlier_ms, time.stream_ms)  # a stage may go further back
        break
    failures.message = None
    if time.stream_ms >= schedules.next_due_ms:
        schedules.run_due(time.stream_ms)
        if slices.is_cut:
            break
"""


class Writable(Protocol):
    """An operator or a sink."""

    def write(self, code: Code, record: Fields) -> None: ...


class Entrance(NamedTuple):
    """The two ways into a node, or into all children of one: by a call, or fused."""

    call: Forward
    write: WriteCode


def entrance_of(node: str, step: Writable, failures: FailureHandler) -> Entrance:
    """The ways into a step or a sink. Both hand its errors to the policy.

    A skipped failure so ends with the step that raised it, and the step before can finish its work.
    """

    def write_guarded(code: Code, record: Fields) -> None:
        with code.block("try"):
            step.write(code, record)
        with code.block("except Exception as error"):
            fail, name = code.name_of("fail", failures.in_step), code.name_of("node", node)
            code.add(f"{fail}(error, {name}, {record.record})")

    by_call = called(compiled(write_guarded))

    def write(code: Code, record: Fields) -> None:
        (write_guarded if code.depth <= _DEEPEST else by_call.write)(code, record)

    return Entrance(by_call.call, write)


def called(forward: Forward) -> Entrance:
    """The way into a function, which ends a chain of fused steps."""

    def write(code: Code, record: Fields) -> None:
        code.add(f"{code.name_of('forward', forward)}({record.record})")

    return Entrance(forward, write)


NOWHERE = Entrance(lambda record: None, lambda code, record: None)


def loop_of(
    source: Input, children: Entrance, task: TaskContext, *, acts_on_time: bool
) -> InputLoop:
    """Compiles the innermost loop, which reads an input's messages and passes them on."""
    code = Code(
        "deadline, clock",
        source=source,
        queue=source.queue,
        time=task.state.time,
        failures=task.failures,
        slices=task.slices,
        schedules=task.stream_schedules,
    )
    code.add(f"""
        open_until, limit_ms = source.open_until, time.limit_ms
        is_limited = open_until != {LAST_TIME}
        ready, source.ready = source.ready, None
        is_time_up, processed = False, 0
    """)
    # Python 3.11 tunes a loop only if it jumps back without a condition.
    with code.block("while True"):
        code.add("""
            if is_time_up or not queue or (is_limited and queue[0].offset >= open_until):
                break
            message = queue.popleft()
        """)
        with code.block("if ready is None"):
            record = source.write_read(code, skip="is_time_up = clock() >= deadline; continue")
        with code.block("else"):
            code.add(f"{', '.join(record)} = {code.name_of('parts', astuple)}(ready)")
            code.add("ready = None")
        if acts_on_time:
            code.add("earlier_ms = time.stream_ms")
        code.add(f"""
            failures.message = message
            processed += 1
            if {record.time_ms} > time.latest_ms:
                time.latest_ms = {record.time_ms}
                if {record.time_ms} <= limit_ms:
                    time.stream_ms = {record.time_ms}
        """)
        children.write(code, record)
        code.add(_AFTER_TIMED_STEPS if acts_on_time else "failures.message = None")
        code.add("is_time_up = clock() >= deadline")
    code.add("source.passed(message)")
    code.add("return is_time_up, processed")
    return code.function()
