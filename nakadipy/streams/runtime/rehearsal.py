"""Takes a task through the checks of its start, on stores in memory and with nothing sent."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import cast

from nakadipy.streams.errors import StateError
from nakadipy.streams.records import LAST_TIME
from nakadipy.streams.runtime.clocks import Clocks
from nakadipy.streams.runtime.engine import NOWHERE
from nakadipy.streams.runtime.failures import FailureHandler
from nakadipy.streams.runtime.operator import NodeContext, TaskContext
from nakadipy.streams.runtime.plan import Plan, Step, Subtopology
from nakadipy.streams.runtime.progress import read_progress, resume_time
from nakadipy.streams.runtime.punctuation import Schedules
from nakadipy.streams.runtime.record_collector import RecordCollector
from nakadipy.streams.runtime.slices import Slices
from nakadipy.streams.runtime.stranding import refusal_of, stranded_in_task
from nakadipy.streams.runtime.upgrades import Upgrade, topics_fed_by
from nakadipy.streams.state.layouts import ChangelogEntries
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.task_state import Folders, TaskState
from nakadipy.support import clock


class Rehearsal:
    """The start of one task, which notes each refusal and goes on, where a real one would end.

    No operator is started or given a record. Of the user's code, only serdes and migrations run.

    Attributes:
        refusals: The first reason for each store or internal topic, by the plan's name for it.
    """

    def __init__(self, plan: Plan, part: Subtopology, partition: int, progress: str | None) -> None:
        self.refusals: dict[str, str] = {}
        self.state = _in_memory(part.stores, partition)
        self._plan = plan
        self._part = part
        self._has_offsets = bool(progress)
        resumed, task_id = read_progress(progress), f"{part.number}_{partition}"
        resume_time(self.state.time, resumed, has_watermarks=plan.has_watermarks)
        global_specs = tuple(spec for each in plan.global_stores for spec in each.stores)
        no_collector = cast(RecordCollector, None)  # without records, there are no dead letters
        self.context = TaskContext(
            task_id,
            partition,
            self.state,
            _in_memory(global_specs, 0).stores,
            FailureHandler(plan.policies, no_collector, Counter(), task_id),
            resumed.marks,
            Schedules(),
            Schedules(),
            clock.now_ms,
            Clocks(resumed),
            Slices(clock.now_ms, resumed.closing),
            None,
            lambda: LAST_TIME,
        )

    def restore(self, entries: Mapping[str, ChangelogEntries]) -> None:
        """Fills stores, by their names, with records of their changelogs."""
        for name, records in entries.items():
            with self._noting_refusal_of(name):
                self.state.restore(name, records, 0)

    def run(self, *, is_atomic: bool, partitions: int, consumed: set[str]) -> None:
        """Makes the operators, and upgrades the stores. The arguments are those of `Upgrade`."""
        part, task = self._part, self.context
        for store in stranded_in_task(self._plan, task.metadata):
            self.refusals[store] = str(refusal_of(store))
        steps = [node for node in part.nodes if isinstance(node, Step)]
        for step in steps:
            with self._noting_refusal_of(self._subject_of(step)):
                children = dict.fromkeys(part.children(step.name), NOWHERE.call)
                context = NodeContext(step.name, task, step.stores, children, *NOWHERE)
                step.operation.create(context)
        upgrade = Upgrade(
            self._plan, part, task, self._has_offsets, is_atomic, partitions, consumed
        )
        new_stores = upgrade.new_stores()
        for spec in part.stores:
            with self._noting_refusal_of(spec.name):
                upgrade.adopt(spec)
        for step in steps:
            with self._noting_refusal_of(self._subject_of(step)):
                upgrade.has_missed_rows(step, new_stores)

    def _subject_of(self, step: Step) -> str:
        """What a step's refusal is about: the topic to which it sends a table, or its store."""
        if step.operation.followed_table is not None:
            return min(topics_fed_by(step, self._part))
        return step.stores[0] if step.stores else step.name

    @contextmanager
    def _noting_refusal_of(self, subject: str) -> Iterator[None]:
        try:
            yield
        except StateError as error:
            self.refusals.setdefault(subject, str(error))


def _in_memory(specs: tuple[StoreSpec, ...], partition: int) -> TaskState:
    in_memory = [replace(spec, backend="memory") for spec in specs]
    return TaskState(in_memory, partition, Folders(Path(), by_default=False))
