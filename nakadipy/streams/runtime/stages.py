"""Lets a task read ahead of its slow calls, and yet give the results that it would give without.

A step with `concurrency` cuts its task's nodes into *levels*: the step is on one, and its children
are on a later one. Between two levels lies a `Stage`, a queue in the order of processing.

1. All that crosses to a later level goes through the queue, also the records of other branches. So
   a merge or a join gets its records in the usual order, and a table is not ahead of its stream.
2. Nodes that share a store are on the same level, and so are all sinks.
3. Each entry keeps its input record and stream time. They are put back while it is passed on, so
   errors name the right record, and nothing has expired that had not then.
4. Whatever moves a clock without a record first drains the stages before it: a punctuator, a
   watermark, idleness. So does a commit.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from nakadipy.kafka.messages import Message
from nakadipy.streams.errors import TopologyError
from nakadipy.streams.records import Record, detached
from nakadipy.streams.runtime.call_pools import CallPool, CallPools, PooledCall
from nakadipy.streams.runtime.failures import FailureHandler
from nakadipy.streams.runtime.operator import Forward
from nakadipy.streams.runtime.plan import Node, Sink, Source, Step, Subtopology
from nakadipy.streams.runtime.slices import Slices
from nakadipy.streams.state.layouts import TaskTime

_MOST_ENTRIES = 4096


def is_concurrent(node: Node) -> bool:
    return isinstance(node, Step) and node.operation.is_concurrent


def levels_of(part: Subtopology, labels: Mapping[str, str]) -> dict[str, int]:
    """Returns the lowest level that each node can have. `labels` are for the error.

    Raises:
        TopologyError: A store is used both before and after a step with `concurrency`.
    """
    concurrent = [node.name for node in part.nodes if is_concurrent(node)]
    levels = dict.fromkeys((node.name for node in part.nodes), 0)
    groups = _level_groups(part)
    before = None
    while concurrent and levels != before:
        before = dict(levels)
        for node in part.nodes:
            for parent in () if isinstance(node, Source) else node.parents:
                least = levels[parent] + 1 if parent in concurrent else levels[parent]
                levels[node.name] = max(levels[node.name], least)
        for store, names in groups.items():
            level = max(levels[name] for name in names)
            if store is not None and level > len(concurrent):  # it would rise for ever
                step = max(concurrent, key=levels.__getitem__)
                raise TopologyError(
                    f"{labels.get(step, step)} has concurrency, so the steps before it run ahead, "
                    f"but steps on both sides of it share state, such as the store {store!r}. "
                    "Call repartition() after it, or leave concurrency out"
                )
            levels |= dict.fromkeys(names, level)
    return levels


def _level_groups(part: Subtopology) -> dict[str | None, list[str]]:
    """The users of each store, and under None the sinks, since any two may write to one topic."""
    own = {spec.name for spec in part.stores}
    groups: dict[str | None, list[str]] = defaultdict(list)
    for node in part.nodes:
        if isinstance(node, Sink):
            groups[None].append(node.name)
        for store in node.stores if isinstance(node, Step) else ():
            if store in own:
                groups[store].append(node.name)
    return {store: names for store, names in groups.items() if len(set(names)) > 1}


class _Entry(NamedTuple):
    go_on: Callable[[], None]
    call: PooledCall | None
    """The call that it has to wait for, if any."""
    message: Message | None
    stream_ms: int


class Stages:
    """The stages of one task.

    Attributes:
        dropped: Is set when the task is closed.
        cut_by: The input record whose entry has begun a closing, until the task takes it out.
        failure: What an entry has raised. It is raised again and again, because it can surface
            in an earlier processor's `forward`, and that processor may swallow it.
    """

    def __init__(
        self,
        part: Subtopology,
        pools: CallPools,
        failures: FailureHandler,
        time: TaskTime,
        slices: Slices,
    ) -> None:
        self.pools, self.failures, self.time, self.slices = pools, failures, time, slices
        self.dropped = threading.Event()
        self.cut_by: list[Message | None] = []
        self.failure: Exception | None = None
        self._levels = levels_of(part, failures.labels)
        self._concurrent = {node.name for node in part.nodes if is_concurrent(node)}
        count = max(self._levels[name] for name in self._concurrent) + 1
        self._stages = [Stage(self) for _ in range(count)]

    def after(self, node: str) -> "Stage":
        """The stage between the node's level and the next."""
        return self._stages[self._levels[node]]

    def rank_of(self, node: str) -> tuple[int, bool]:
        """Sorts operators so that the one that drains a stage follows all others that fill it."""
        return self._levels[node], node in self._concurrent

    def edge(self, parent: str, child: str, enter: Forward) -> Forward:
        """Returns the way from a node to its child, through the stages between their levels."""
        first = self._levels[parent] + 1 if parent in self._concurrent else self._levels[parent]
        for stage in reversed(self._stages[first : self._levels[child]]):
            enter = partial(stage.defer, enter)
        return enter

    def pass_on_ready(self) -> None:
        for stage in self._stages:
            stage.pass_on_ready()

    def drain_before(self, node: str) -> None:
        for stage in self._stages[: self._levels[node]]:
            stage.drain()


class Stage:
    """The queue between two levels of a task. Only the processing thread uses it."""

    def __init__(self, task: Stages) -> None:
        self._task = task
        self._entries: deque[_Entry] = deque()
        self._reached_ms = task.time.stream_ms
        """Stream time as the next level has last had it."""

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def defer(self, enter: Forward, record: Record) -> None:
        """Passes a record to a node of a later level, once all before it have gone there."""
        if self._entries:
            self._pass_on_until(lambda: len(self._entries) < _MOST_ENTRIES)
            record = detached(record)
        self._add(partial(enter, record), None)
        self.pass_on_ready()

    def submit(self, pool: CallPool, call: PooledCall, finish: Callable[[], None]) -> None:
        """Has the pool make the call once it has room. `finish` is called in the call's turn."""
        self._pass_on_until(lambda: len(self._entries) < _MOST_ENTRIES and pool.has_room(call.lane))
        self._add(finish, call)
        pool.submit(call)

    def pass_on_ready(self) -> None:
        if self._task.failure is not None:
            raise self._task.failure
        while self._is_first_ready():
            self._pass_on(self._entries.popleft())

    def drain(self) -> None:
        self._pass_on_until(lambda: not self._entries)
        self._reached_ms = self._task.time.stream_ms

    def _add(self, go_on: Callable[[], None], call: PooledCall | None) -> None:
        task = self._task
        self._entries.append(_Entry(go_on, call, task.failures.message, task.time.stream_ms))

    def _is_first_ready(self) -> bool:
        return bool(self._entries) and ((call := self._entries[0].call) is None or call.is_done)

    def _pass_on_until(self, is_over: Callable[[], bool]) -> None:
        task = self._task
        self.pass_on_ready()
        while not is_over():
            task.pools.wait_until(
                lambda: self._is_first_ready() or is_over(), task.failures.retries.while_waiting
            )
            self.pass_on_ready()

    def _pass_on(self, entry: _Entry) -> None:
        failures, time, slices = self._task.failures, self._task.time, self._task.slices
        message, stream_ms, was_cut = failures.message, time.stream_ms, slices.is_cut
        failures.message, time.stream_ms = entry.message, min(entry.stream_ms, stream_ms)
        try:
            entry.go_on()
        except Exception as error:
            self._task.failure = error
            raise
        finally:
            if slices.is_cut and not was_cut:
                # A closing has begun, so stream time goes back to where it was before this entry.
                stream_ms = min(self._reached_ms, time.stream_ms)
                self._task.cut_by = self._task.cut_by or [entry.message]
            self._reached_ms = min(entry.stream_ms, stream_ms)
            failures.message, time.stream_ms = message, stream_ms
