"""What a task does at its start if another version of the program wrote its state.

Its marks say what that version was. They are committed with the offsets, in the transaction that
has the stores' changes, so whatever is done here happens exactly once. The first release carries
marks on without reading them, and wrote none of these:

- `all form` says that the task keeps the other marks. Without it, nothing counts as changed.
- `<checksum of a store's name> form` is that store's `Provenance`.
- `<checksum of a topic's name> feed` is 1 while all changes of a table go to that internal topic,
  and 0 once a version has run that did not send them.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nakadipy.service.logs import get_logger
from nakadipy.streams.errors import StateError
from nakadipy.streams.records import NO_TIME, Change, Record
from nakadipy.streams.runtime.operator import Operator, TableRows, TaskContext
from nakadipy.streams.runtime.plan import Plan, Sink, Source, Step, Subtopology
from nakadipy.streams.runtime.progress import FEED_MARK, FORM_MARK, HAS_FORMS, checksum
from nakadipy.streams.runtime.stranding import holding_mark, refusal_of, stranded_in_task
from nakadipy.streams.serdes.forms import has_schema_ids
from nakadipy.streams.state import provenance
from nakadipy.streams.state.migration import Migration, migrate
from nakadipy.streams.state.provenance import Provenance, entries_of, is_empty, misreading
from nakadipy.streams.state.specs import StoreSpec
from nakadipy.streams.state.stores import KeyValueStore

_ENTRIES_WITHOUT_PROVENANCE = 100
_RESET = "run `nakadipy streams reset` to rebuild the state from the input"


@dataclass(frozen=True)
class Upgrade:
    """Brings the state of one task in line with its sub-topology, or raises `StateError`.

    Attributes:
        has_offsets: Whether the task resumes from a commit, and so has that commit's marks.
        is_atomic: Whether a commit covers both the changelogs and the offsets.
        partitions: How many tasks the sub-topology has.
        consumed: The input topics of which earlier versions have processed records.
    """

    plan: Plan
    part: Subtopology
    task: TaskContext
    has_offsets: bool
    is_atomic: bool
    partitions: int
    consumed: set[str]

    def run(self, operators: Sequence[Operator]) -> None:
        """Call it once the stores are restored, and before any operator starts."""
        if stranded := stranded_in_task(self.plan, self.task.metadata):
            raise refusal_of(stranded[0])
        new_stores = self.new_stores()
        changed = {spec.name for spec in self.part.stores if self.adopt(spec)}
        behind = {it.name for it in self._steps.values() if self.has_missed_rows(it, new_stores)}
        for operator in operators:
            step = self._steps[operator.context.name]
            if (table := step.operation.followed_table) is None:
                continue
            has_new_bytes = not changed.isdisjoint(table.stores)
            if step.name in behind or (step.operation.depends_on_row_bytes and has_new_bytes):
                self._send_rows(table, operator)
        self._update_marks()

    def new_stores(self) -> set[str]:
        """Returns the stores whose provenance the task lacks. Ask before any is adopted."""
        return {it.name for it in self.part.stores if _mark_of(it.name) not in self.task.metadata}

    def adopt(self, spec: StoreSpec) -> bool:
        """Checks or migrates a store, and records that today's serdes write it from now on.

        Returns whether it is known to have been written in another way so far.
        """
        state, recorded = self.task.state, self._provenance_of(spec)
        due = due_migrations(self.plan, spec.name, recorded)
        now = provenance_in(self.plan, spec)
        if now != recorded and not is_empty(state.stores[spec.name]):
            if recorded and recorded.version > now.version:
                raise _rollback_refusal(spec.name, recorded.version)
            if due:
                self._migrate(spec, due, recorded)
            else:
                self._check(spec, now, recorded)
        if has_schema_ids(spec.key_serde):
            self._check_key_ids(spec)
        self.task.metadata[_mark_of(spec.name)] = now.as_number()
        if spec.changelog is None and now != recorded:
            state.set_note(spec.name, provenance.NOTE, str(now.as_number()))
        return bool(due) or recorded not in (None, now)

    def has_missed_rows(self, step: Step, new_stores: set[str]) -> bool:
        """Returns whether a step needs its table's rows. Raises if those would not be enough."""
        marks = self.task.metadata
        if HAS_FORMS not in marks or not self.consumed:
            return False
        # An aggregate that joins an old grouping would subtract rows that it never added.
        if step.operation.needs_all_changes and step.stores[0] in new_stores:
            raise StateError(
                f"aggregate {step.stores[0]!r} is new, but its grouping has passed the table's "
                f"rows on already. Give it a group_by of its own with a new name, or {_RESET}"
            )
        if (table := step.operation.followed_table) is None:
            return False
        found = {marks.get(_feed_mark_of(it)) for it in topics_fed_by(step, self.part)}
        if found <= {1}:
            return False
        self._check_catching_up(step, table, new_stores, is_first=found == {None})
        return True

    def _update_marks(self) -> None:
        marks = self.task.metadata
        marks |= {name: 0 for name in marks if name.endswith(FEED_MARK)}
        marks |= {_feed_mark_of(topic): 1 for topic in followed_topics(self.part)}
        marks[HAS_FORMS] = 1
        # After a task has been split, a copy of another's marks would go stale here.
        for other in (part for part in self.plan.subtopologies if part is not self.part):
            stores = (mark(it.name) for it in other.stores for mark in (_mark_of, holding_mark))
            for name in (*stores, *map(_feed_mark_of, followed_topics(other))):
                marks.pop(name, None)

    @functools.cached_property
    def _steps(self) -> Mapping[str, Step]:
        return {node.name: node for node in self.part.nodes if isinstance(node, Step)}

    def _provenance_of(self, spec: StoreSpec) -> Provenance | None:
        if spec.changelog is not None:
            return recorded_provenance(self.task.metadata, spec.name)
        # The store is saved apart from the offsets, so it keeps its provenance itself.
        number = self.task.state.note(spec.name, provenance.NOTE)
        return None if number is None else Provenance.from_number(int(number))

    def _check(self, spec: StoreSpec, now: Provenance, recorded: Provenance | None) -> None:
        store = self.task.state.stores[spec.name]
        if recorded is None:
            # The change may be an old one, with which the first release has been running.
            most = _ENTRIES_WITHOUT_PROVENANCE
            if doubt := misreading(spec, store, has_new_keys=False, most=most):
                get_logger().warning(
                    "a store may have been written with other serdes",
                    store=spec.name,
                    task=self.task.task_id,
                    reason=doubt,
                    advice="if so, convert it with Topology.migrate",
                )
            return
        has_new_keys = now.key_fields != recorded.key_fields
        reason = recorded.conflict_with(now) or misreading(spec, store, has_new_keys=has_new_keys)
        if reason is not None:
            raise StateError(
                f"store {spec.name!r} was written by another version of the program: {reason}. "
                "Go back to the serde that wrote it, convert it with "
                f"`topology.migrate({spec.name!r}, function, version={now.version + 1}, ...)`, "
                "or rename the store to start empty"
            )

    def _check_key_ids(self, spec: StoreSpec) -> None:
        """A key's bytes hold its schema's id, which another registry would choose differently."""
        store = self.task.state.stores[spec.name]
        if reason := misreading(spec, store, has_new_keys=True, most=1):
            raise StateError(
                f"store {spec.name!r} was written with other schema ids: {reason}. Use the Schema "
                f"Registry and the key schema that it was written with, or {_RESET}"
            )

    def _migrate(self, spec: StoreSpec, due: list[Migration], recorded: Provenance | None) -> None:
        name, first, store = spec.name, due[0], self.task.state.stores[spec.name]
        # Only the first release commits offsets without its stores' provenance.
        is_of_first_release = self.has_offsets and HAS_FORMS not in self.task.metadata
        if spec.changelog is not None and recorded is None and not is_of_first_release:
            raise StateError(
                f"store {name!r} has lost its offsets, and with them the record of its migrations. "
                "Remove them from the program for good, or they would be applied again, and give "
                "it the serdes that fit what it now holds. If you have moved the offsets of only "
                "some partitions, move those of the others too, if only by 0"
            )
        if spec.changelog is not None and not self.is_atomic:
            raise StateError(
                f"a crash could leave store {name!r} half migrated. Start once with "
                "NAKADION_PROCESSING_GUARANTEE=exactly_once"
            )
        # The windows that were emitted are known only by a count, in the order of the old keys.
        if checksum(name) in self.task.slices.emitted:
            raise StateError(
                f"store {name!r} cannot be migrated while its windows are half closed. Run the "
                "earlier version of the program until its final results have all come"
            )
        expected = Provenance.of(first.key_serde, first.value_serde)
        if reason := recorded and recorded.conflict_with(expected):
            raise StateError(
                f"migration {first.version} cannot read store {name!r}: {reason}. Give it the "
                "key_serde and value_serde that wrote the store"
            )
        # A processor chooses its own keys, which need have nothing to do with its partition.
        is_private = all(it.kind == "process" for it in self._steps.values() if name in it.stores)
        count = migrate(spec, store, due, keys_may_change=is_private or self.partitions == 1)
        get_logger().info(
            "migrated a store",
            store=name,
            task=self.task.task_id,
            version=due[-1].version,
            entries=count,
        )

    def _check_catching_up(
        self, step: Step, table: TableRows, new_stores: set[str], *, is_first: bool
    ) -> None:
        """Raises unless the rows that a table has now make up for all that a step has missed."""
        specs = [self.task.state.specs[name] for name in table.stores]
        topic = min(topics_fed_by(step, self.part))
        if not is_first:
            raise StateError(
                f"the steps behind topic {topic!r} have missed changes of their table. Give the "
                f"group_by and its aggregates, or the join, new names, or {_RESET}"
            )
        if reason := next(filter(None, (self._why_partial(it, new_stores) for it in specs)), None):
            raise StateError(
                f"the step that writes topic {topic!r} is new, and cannot be given the earlier "
                f"rows of its table, because {reason}. Take the step out again, or {_RESET}"
            )

    def _send_rows(self, table: TableRows, operator: Operator) -> None:
        """Gives a step the rows that its table has already, as if they came now."""
        look_up, now_ms = table.open(operator.context), max(0, self.task.state.time.latest_ms)
        process = self.task.failures.guard(operator.context.name, operator.process)
        for key in self._keys_in(table.stores):
            try:
                row = look_up(key)
            except Exception as error:
                operator.context.fail(error, Record(key, None, now_ms))
                continue
            if row is not None:
                process(Record(key, Change(row[0]), now_ms if row[1] == NO_TIME else row[1]))

    def _keys_in(self, names: Sequence[str]) -> Iterator[Any]:
        seen = set()
        for store in (self.task.state.stores[name] for name in names):
            for entry in entries_of(store):
                if entry[:3] not in seen:
                    seen.add(entry[:3])
                    if isinstance(store, KeyValueStore):
                        yield store.codec.load_key(entry.key)
                    else:
                        yield store.window_of(entry)

    def _why_partial(self, spec: StoreSpec, new_stores: set[str]) -> str | None:
        """Says why a store may lack rows of its table, if it may."""
        if spec.name in new_stores:
            writer = next(step for step in self._steps.values() if spec.name in step.stores)
            has_rows = not is_empty(self.task.state.stores[spec.name])
            is_old = has_rows or self._is_old_table(writer, new_stores)
            return f"store {spec.name!r} was not in this task to keep them" if is_old else None
        if spec.kind != "key-value":
            return f"store {spec.name!r} does not keep its windows for ever"
        return f"store {spec.name!r} has no changelog" if spec.changelog is None else None

    def _is_old_table(self, node: Source | Step, new_stores: set[str]) -> bool:
        """Whether a node gives the changes of a table that had rows before this version."""
        if isinstance(node, Source):
            return node.feeds_table and not self.consumed.isdisjoint(node.topics)
        if node.kind != "look-up" and set(node.stores) - new_stores:
            return True
        nodes = (each for each in self.part.nodes if each.name in node.parents)
        return any(
            self._is_old_table(parent, new_stores)
            for parent in nodes
            if isinstance(parent, Source) or (isinstance(parent, Step) and parent.is_internal)
        )


def recorded_provenance(marks: Mapping[str, int], store: str) -> Provenance | None:
    """Returns what a task's marks say has written a store with a changelog, if they say it."""
    number = marks.get(_mark_of(store))
    return None if number is None else Provenance.from_number(number)


def provenance_in(plan: Plan, spec: StoreSpec) -> Provenance:
    """Returns the provenance that a store has once this plan has adopted it."""
    version = max((each.version for each in plan.migrations.get(spec.name, ())), default=0)
    return Provenance.of(spec.key_serde, spec.value_serde, version)


def due_migrations(plan: Plan, store: str, recorded: Provenance | None) -> list[Migration]:
    """Returns the migrations that a store of this provenance has yet to get."""
    version = recorded.version if recorded else 0
    return [each for each in plan.migrations.get(store, ()) if each.version > version]


def topics_fed_by(step: Step, part: Subtopology) -> set[str]:
    """Returns the internal topics that a step's records reach within its task."""
    reached, topics = {step.name}, set()
    for node in part.nodes:
        if not isinstance(node, Source) and not reached.isdisjoint(node.parents):
            reached.add(node.name)
            if isinstance(node, Sink) and isinstance(node.topic, str):
                topics.add(node.topic)
    return topics


def followed_topics(part: Subtopology) -> set[str]:
    """Returns the internal topics to which a sub-topology must send every change of a table."""
    steps = (node for node in part.nodes if isinstance(node, Step))
    followers = (step for step in steps if step.operation.followed_table is not None)
    return {topic for step in followers for topic in topics_fed_by(step, part)}


def _rollback_refusal(store: str, version: int) -> StateError:
    """The serdes cannot show a rollback, since a migration may change only what values mean."""
    return StateError(
        f"store {store!r} has had migration {version}, which this version of the program lacks, "
        "so it would misread the store. Deploy the version that has that migration, and keep "
        "its call of `migrate`. To go back to earlier logic, add "
        f"`topology.migrate({store!r}, function, version={version + 1})` with a function that "
        "converts the values back"
    )


def _feed_mark_of(topic: str) -> str:
    return f"{checksum(topic)}{FEED_MARK}"


def _mark_of(store: str) -> str:
    return f"{checksum(store)}{FORM_MARK}"
