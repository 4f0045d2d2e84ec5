"""Finds out what the start of a topology would do with what Kafka holds, and changes nothing.

It has no rules of its own for a refusal. It asks those that a start asks, in `topics`, `mismatch`,
`assignment` and the runtime's `upgrades`, and notes their errors instead of ending.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import partial
from typing import Literal, TypeAlias

from nakadipy.kafka.admin import Admin, Member
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaUnavailableError, TopicError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.kafka.readers import Committed, LogReader
from nakadipy.kafka.retries import KAFKA_BACKOFF
from nakadipy.service.retries import FailedAttempt, retry
from nakadipy.settings.kafka import StreamsAppSettings
from nakadipy.streams.cluster.assignment import is_rebalancing, why_apart
from nakadipy.streams.cluster.mismatch import MismatchCheck
from nakadipy.streams.cluster.progress_copies import PROGRESS_KEYS
from nakadipy.streams.cluster.registry import RegistryConnection
from nakadipy.streams.cluster.start_offsets import StartOffsets
from nakadipy.streams.cluster.tails import Tail, read_tails
from nakadipy.streams.cluster.topics import Topics, missing_inputs
from nakadipy.streams.errors import StateError, TopologyError
from nakadipy.streams.runtime.plan import Plan, Subtopology
from nakadipy.streams.runtime.progress import checksum, combined, read_progress
from nakadipy.streams.runtime.rehearsal import Rehearsal
from nakadipy.streams.runtime.stranding import refusal_of
from nakadipy.streams.runtime.upgrades import due_migrations, provenance_in, recorded_provenance
from nakadipy.streams.state.layouts import ChangelogEntries
from nakadipy.streams.state.specs import StoreSpec

_ATTEMPTS, _RETRY_SECS = 3, 30
"""Once Kafka has answered, a check is given up only after both."""
_SAMPLE_OFFSETS = 100
"""How much is read of each partition of a store whose serdes stay. That shows the store's kind."""
_CHANGELOG = "-changelog"
_INTERNAL_ENDINGS = ("-repartition", "-registration-topic", "-response-topic")
_NEW_SERDES = (
    "its serdes have changed, and read what it holds. In a rolling deploy, the deployed ones must "
    "also read what they write"
)

Kind: TypeAlias = Literal["application", "source", "topic", "store"]


class Verdict(StrEnum):
    """What a start does with one thing. If its partitions differ, the later verdict counts."""

    STARTS_EMPTY = "starts empty"
    KEPT = "kept"
    MIGRATED = "migrated"
    LEFT_BEHIND = "left behind"
    NOT_CHECKED = "not checked"
    REFUSED = "refused"


class Deploy(StrEnum):
    """How the topology can take over from the instances that are running."""

    NOTHING_RUNS = "nothing runs"
    ROLLING = "rolling"
    STOP_FIRST = "stop first"
    REFUSED = "refused"


@dataclass(frozen=True)
class Finding:
    """The verdict on a source, an internal topic or a store, or else on the whole application."""

    kind: Kind
    name: str
    verdict: Verdict
    detail: str = ""


@dataclass(frozen=True)
class Report:
    """The result of a check.

    Attributes:
        instances: How many are running.
        reason: Why they must stop first, if they must.
    """

    application_id: str
    instances: int
    deploy: Deploy
    reason: str | None
    findings: list[Finding]


def check(application_id: str, plan: Plan, settings: StreamsAppSettings, records: int) -> Report:
    """Compare a topology with the application's topics, offsets and running instances.

    Args:
        records: How many offsets to read at most of one topic, over all its partitions.

    Raises:
        KafkaError: Kafka cannot be reached, or refuses a request.
    """
    clients, client_id = Clients(settings), f"{application_id}-check"
    has_connected = False
    registry = RegistryConnection.for_reading(settings)
    plan = registry.attached_to(plan, application_id)

    def attempt() -> Report:
        nonlocal has_connected
        with closing(Admin(clients, client_id)) as admin:
            admin.reach()
            has_connected = True
            topics = Topics(application_id, plan, settings.kafka_topic)
            open_reader = partial(LogReader, clients, client_id)
            with closing(open_reader()) as reader:
                starts = StartOffsets(clients, topics, lambda: admin)
                return _Check(topics, settings, admin, reader, open_reader, starts, records).run()

    def give_up(failed: FailedAttempt) -> bool:
        is_late = time.monotonic() - failed.first_began_at > _RETRY_SECS
        return not has_connected or (is_late and failed.number >= _ATTEMPTS)

    try:
        return retry(
            attempt,
            on=(KafkaUnavailableError,),
            backoff=KAFKA_BACKOFF,
            sleep=time.sleep,
            give_up=give_up,
        )
    except KafkaUnavailableError as error:
        raise error if has_connected else clients.unreachable(error) from None
    finally:
        registry.close()


class _Check:
    """One pass over an application. Topics have Kafka's names in the findings."""

    def __init__(
        self,
        topics: Topics,
        settings: StreamsAppSettings,
        admin: Admin,
        reader: LogReader,
        open_reader: Callable[[], LogReader],
        starts: StartOffsets,
        records: int,
    ) -> None:
        self._topics = topics
        self._plan = topics.plan
        self._id = topics.application_id
        self._settings = settings
        self._admin = admin
        self._reader = reader
        self._starts = starts
        self._records = records
        self._mismatch = MismatchCheck(open_reader, topics, lambda: admin, Counter(), stops=True)
        self._commits = admin.committed(self._id)
        self._findings: dict[tuple[Kind, str], Finding] = {}

    def run(self) -> Report:
        self._check_sources()
        with self._noting_refusal("application", self._id):
            self._topics.count_known_tasks()
        self._check_internal_topics()
        # A mistyped source has no offsets either, and must not draw the advice to reset.
        if not any(it.verdict is Verdict.REFUSED for it in self._findings.values()):
            with self._noting_mismatch("application", self._id):
                self._check_offsets()
        for part in self._topics.counted_subtopologies:
            with self._noting_refusal("application", self._id):  # of the progress's format
                self._check_tasks(part)
        for store in self._mismatch.stranded_stores(self._commits):
            self._note("store", store, Verdict.REFUSED, str(refusal_of(store)))
        self._note_the_rest()
        self._note_left_behind()
        order = ["application", "source", "topic", "store"]
        findings = sorted(self._findings.values(), key=lambda it: (order.index(it.kind), it.name))
        members = self._settled_members()
        return Report(self._id, len(members), *self._deploy(members), findings)

    def _check_sources(self) -> None:
        topics, read = self._topics, {topic for topic, _ in self._commits}
        absent = topics.find_inputs(self._admin)
        for topic in self._plan.input_topics:
            note = partial(self._note, "source", name := topics.in_kafka(topic))
            if topic in absent and topic in self._plan.endpoints:
                note(
                    Verdict.STARTS_EMPTY, "its bridge has yet to make it and choose its partitions"
                )
            elif topic in absent:
                note(Verdict.REFUSED, str(missing_inputs([topic])))
            elif name not in topics.sources:
                note(Verdict.KEPT, "it is read whole, for a global store")
            elif name not in read:
                with self._noting_refusal("source", name):
                    note(Verdict.STARTS_EMPTY, f"it is read from {self._start_of(name)}")
            else:
                partitions = topics.partitions_of([name])
                unread = [tp for tp in partitions if tp not in self._commits]
                with self._noting_refusal("source", name):
                    new = len(unread) - len(self._starts.of(unread))
                    detail = f"partitions that are read from their oldest record: {new}"
                    note(Verdict.KEPT, detail if new else "")

    def _start_of(self, topic: str) -> str:
        """Says where a topic is read from on which the application has no offsets."""
        if self._starts.of(self._topics.partitions_of([topic])):
            return "the offsets that an earlier start or a reset has fixed"
        start = self._starts.wanted.get(topic)
        if start is None or topic in self._starts.read():
            return "its oldest record"
        return start.isoformat() if isinstance(start, datetime) else "its end"

    def _check_internal_topics(self) -> None:
        topics = self._topics
        faults = topics.inspect(self._admin)
        counted = {topic for part in topics.counted_subtopologies for topic in part.sources}
        for name in map(topics.in_kafka, counted & self._plan.internal_topics.keys()):
            if name in faults:
                self._note("topic", name, Verdict.REFUSED, str(faults[name]))
            elif topics.found[name].partitions:
                self._note("topic", name, Verdict.KEPT)
            else:
                self._note("topic", name, Verdict.STARTS_EMPTY)
        for spec in topics.logged_stores:
            if fault := faults.get(topics.in_kafka(spec.changelog_topic)):
                self._note("store", spec.name, Verdict.REFUSED, str(fault))

    def _check_offsets(self) -> None:
        if self._topics.logged_stores:
            starts = self._commits_of(self._topics.partitions_of(self._topics.sources))
            self._mismatch.check_offsets(starts, self._committed_now)

    def _committed_now(self, partitions: list[TopicPartition]) -> dict[TopicPartition, Committed]:
        return self._admin.committed(self._id, partitions) if partitions else {}

    def _check_tasks(self, part: Subtopology) -> None:
        topics, count = self._topics, self._topics.task_counts[part.number]
        names = {topic: topics.in_kafka(topic) for topic in part.sources}
        inputs = [(name, number) for name in names.values() for number in range(count)]
        commits = self._mismatch.with_copied_progress(self._commits_of(inputs))
        starts = [
            {topic: commits[name, n] for topic, name in names.items() if (name, n) in commits}
            for n in range(count)
        ]
        progress = [combined(it.metadata for it in start.values()) for start in starts]
        logged = [spec for spec in part.stores if spec.changelog is not None]
        for spec in logged:
            with self._noting_mismatch("store", spec.name):
                self._mismatch.check_changelogs(commits.values(), spec.name)
        entries = {spec.name: self._check_store(spec, progress) for spec in logged}
        for number, start in enumerate(starts):
            task = Rehearsal(self._plan, part, number, progress[number])
            task.restore({name: found.pop(number, ()) for name, found in entries.items()})
            has_entries = task.state.has_logged_entries
            consumed = {topic for topic, commit in start.items() if commit.offset}
            task.run(is_atomic=self._settings.is_exactly_once, partitions=count, consumed=consumed)
            if progress[number] is None and has_entries:
                with self._noting_mismatch("application", self._id):
                    self._mismatch.check_lost_progress(
                        task.context.task_id,
                        has_offsets=len(start) == len(names),
                        has_clocks=bool(task.context.clocks.by_name),
                    )
            for name, reason in task.refusals.items():
                if name in self._plan.internal_topics:
                    self._note("topic", topics.in_kafka(name), Verdict.REFUSED, reason)
                else:
                    self._note("store", name, Verdict.REFUSED, reason)

    def _check_store(
        self, spec: StoreSpec, progress: list[str | None]
    ) -> dict[int, ChangelogEntries]:
        """Note what a store's provenance shows, and return the end of each partition's changelog.

        A changelog's end has only entries that the store still holds, whereas its beginning may
        have some that a migration has since replaced.
        """
        note = partial(self._note, "store", spec.name)
        resumed = [read_progress(text) for text in progress]
        recorded = {recorded_provenance(it.marks, spec.name) for it in resumed}
        is_due = any(due_migrations(self._plan, spec.name, it) for it in recorded)
        now = provenance_in(self._plan, spec)
        is_rollback = any(it.version > now.version for it in recorded if it)
        has_new_serdes = any(it._replace(version=now.version) != now for it in recorded if it)
        partitions = self._topics.partitions_of([self._topics.in_kafka(spec.changelog_topic)])
        needs_all = is_due or is_rollback or has_new_serdes
        most = self._share_of(partitions) if needs_all else _SAMPLE_OFFSETS
        tails, is_whole = self._read(self._admin.starts(partitions), most)
        entries: dict[int, ChangelogEntries] = {
            number: [
                (it.key or b"", it.value) for it in tail.records if it.key not in PROGRESS_KEYS
            ]
            for (_, number), tail in tails.items()
        }
        is_in_use = any(checksum(spec.name) in it.changelogs for it in resumed)
        if is_whole and not any(entries.values()) and not (is_in_use and partitions):
            note(Verdict.STARTS_EMPTY)
        elif needs_all and not is_whole:
            if is_rollback:
                change = "it has had a migration that the topology lacks"
            else:
                change = "a migration is due" if is_due else "its serdes have changed"
            tried = sum(map(len, entries.values()))
            note(Verdict.NOT_CHECKED, f"{change}, and only its latest {tried:,} entries were tried")
        elif is_due:
            note(Verdict.MIGRATED, f"to version {self._plan.migrations[spec.name][-1].version}")
        elif has_new_serdes:
            note(Verdict.KEPT, _NEW_SERDES)
        elif recorded == {None}:
            note(
                Verdict.KEPT, "nothing records which serdes wrote it, so a change can go unnoticed"
            )
        elif not is_in_use:
            note(Verdict.KEPT, "it lacks the input that was processed while it was not in use")
        else:
            note(Verdict.KEPT)
        return entries

    def _note_the_rest(self) -> None:
        """Note the stores that Kafka does not hold, and all that the inputs kept from a check."""
        topics, plan = self._topics, self._plan
        for spec in (spec for part in plan.global_stores for spec in part.stores):
            self._note("store", spec.name, Verdict.KEPT, "it is loaded from its topic")
        unlogged = (it for part in plan.subtopologies for it in part.stores if it.changelog is None)
        for spec in unlogged:
            self._note("store", spec.name, Verdict.NOT_CHECKED, "it has no changelog")
        for name in map(topics.in_kafka, plan.internal_topics):
            self._note_if_unexamined("topic", name, name)
        for spec in topics.logged_stores:
            self._note_if_unexamined("store", spec.name, topics.in_kafka(spec.changelog_topic))

    def _note_if_unexamined(self, kind: Kind, name: str, topic: str) -> None:
        if (kind, name) in self._findings:
            return
        if self._topics.found[topic].partitions:
            self._note(kind, name, Verdict.NOT_CHECKED, "its tasks could not be examined")
        else:
            self._note(kind, name, Verdict.STARTS_EMPTY)

    def _note_left_behind(self) -> None:
        """Note what the application has offsets or a changelog for, and the topology lacks.

        A name does not show whose a topic is, because one application's id can begin with
        another's. The offsets and their progress do.
        """
        prefix, deployed = f"{self._id}-", _logged_stores(self._commits)
        for topic in self._admin.topic_names():
            store = topic.removeprefix(prefix).removesuffix(_CHANGELOG)
            is_ours = topic == prefix + store + _CHANGELOG and checksum(store) in deployed
            if is_ours and topic not in self._topics.internal.values():
                self._note("store", store, Verdict.LEFT_BEHIND, f"{topic} is no longer used")
        for topic in {topic for topic, _ in self._commits} - self._topics.sources:
            if topic.startswith(prefix) and topic.endswith(_INTERNAL_ENDINGS):
                self._note("topic", topic, Verdict.LEFT_BEHIND, self._unprocessed_in(topic))
            elif ("source", topic) not in self._findings:
                self._note("source", topic, Verdict.LEFT_BEHIND, "it is no longer read")

    def _unprocessed_in(self, topic: str) -> str:
        found = self._admin.topics([topic])
        partitions = [(name, n) for name, info in found.items() for n in range(info.partitions)]
        starts = self._admin.starts(partitions)
        for tp, commit in self._commits_of(partitions).items():
            starts[tp] = max(starts[tp], commit.offset)
        tails, is_whole = self._read(starts, self._share_of(partitions))
        count = sum(len(tail.records) for tail in tails.values())
        if is_whole and not count:
            return "all of its records have been processed"
        return (
            f"unprocessed records that would be lost: {'' if is_whole else 'at least '}{count:,}. "
            "Let the deployed version finish them"
        )

    def _settled_members(self) -> list[Member]:
        members = self._admin.members(self._id)
        if is_rebalancing(members):
            raise KafkaUnavailableError("the group is dealing out the partitions; check again")
        return members

    def _deploy(self, members: list[Member]) -> tuple[Deploy, str | None]:
        if any(it.verdict is Verdict.REFUSED for it in self._findings.values()):
            return Deploy.REFUSED, None
        if not members:
            return Deploy.NOTHING_RUNS, None
        if reason := why_apart(members, self._topics):
            return Deploy.STOP_FIRST, f"{reason}. A new instance waits until they have stopped"
        # An earlier nakadipy does not tell the group of its stores, but its offsets do.
        sources = self._topics.sources
        running = _logged_stores({tp: it for tp, it in self._commits.items() if tp[0] in sources})
        if running and running != {checksum(it.name) for it in self._topics.logged_stores}:
            return (
                Deploy.STOP_FIRST,
                "they have other stores. A new instance does not wait for them",
            )
        return Deploy.ROLLING, None

    def _commits_of(self, partitions: list[TopicPartition]) -> dict[TopicPartition, Committed]:
        return {tp: self._commits[tp] for tp in partitions if tp in self._commits}

    def _share_of(self, partitions: list[TopicPartition]) -> int:
        return max(1, self._records // max(1, len(partitions)))

    def _read(
        self, starts: Mapping[TopicPartition, int], most: int
    ) -> tuple[dict[TopicPartition, Tail], bool]:
        """Read the last offsets of partitions, and say whether they reach back to `starts`."""
        ends = self._admin.ends(starts)
        spans = {tp: range(max(start, ends[tp] - most), ends[tp]) for tp, start in starts.items()}
        is_whole = all(span.start == starts[tp] for tp, span in spans.items())
        return read_tails(self._reader, spans), is_whole

    def _note(self, kind: Kind, name: str, verdict: Verdict, detail: str = "") -> None:
        earlier, ranks = self._findings.get((kind, name)), list(Verdict)
        if earlier is None or ranks.index(verdict) > ranks.index(earlier.verdict):
            self._findings[kind, name] = Finding(kind, name, verdict, detail)

    @contextmanager
    def _noting_refusal(self, kind: Kind, name: str) -> Iterator[None]:
        try:
            yield
        except (StateError, TopicError, TopologyError) as error:
            self._note(kind, name, Verdict.REFUSED, str(error))

    @contextmanager
    def _noting_mismatch(self, kind: Kind, name: str) -> Iterator[None]:
        """Note a refusal that `NAKADION_ON_STATE_MISMATCH=continue` lifts."""
        try:
            yield
        except StateError as error:
            if self._settings.on_state_mismatch == "stop":
                self._note(kind, name, Verdict.REFUSED, str(error))
            else:
                detail = f"it starts only because it is told to continue: {error}"
                self._note(kind, name, Verdict.NOT_CHECKED, detail)


def _logged_stores(commits: Mapping[TopicPartition, Committed]) -> set[str]:
    """The checksums of the names of the stores whose changelogs these commits cover."""
    names: set[str] = set()
    for text in {commit.metadata for commit in commits.values()}:
        try:
            names |= read_progress(text).changelogs.keys()
        except StateError:  # the task that would resume from it is refused
            continue
    return names
