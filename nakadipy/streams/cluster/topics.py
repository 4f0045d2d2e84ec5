"""The application's topics: their names in Kafka, and what the internal ones must be like."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from nakadipy.kafka.admin import Admin, TopicInfo
from nakadipy.kafka.errors import KafkaUnavailableError, TopicError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.service.logs import get_logger
from nakadipy.streams.checks import checked_name
from nakadipy.streams.records import LAST_TIME
from nakadipy.streams.runtime.computed_topics import IN_KAFKA, ComputedTopics, own_topics
from nakadipy.streams.runtime.plan import Plan, Subtopology
from nakadipy.streams.state.specs import StoreSpec

_DAY_MS = 24 * 60 * 60 * 1000
# A record keeps its event time, and a broker by default refuses one that is over an hour ahead.
_ANY_TIME = {
    "message.timestamp.before.max.ms": str(LAST_TIME),
    "message.timestamp.after.max.ms": str(LAST_TIME),
}
_ANY_INTERNAL = {**_ANY_TIME, "message.timestamp.type": "CreateTime", "retention.bytes": "-1"}
# A time limit would count from the records' own timestamps, and so delete old events unread.
# Housekeeping purges the records once they are processed instead.
_REPARTITION = {"cleanup.policy": "delete", "retention.ms": "-1"}
# Kafka neither compacts nor purges the segment that is being written.
_SMALL_SEGMENTS = {"segment.bytes": str(50 * 1024 * 1024)}


@dataclass(frozen=True)
class _WantedTopic:
    partitions: int
    config: Mapping[str, str]
    store: StoreSpec | None = None


class Topics:
    """The topics of one application, as the plan names them and as Kafka has them.

    Args:
        app_wide: The user's settings for every topic that is created.

    Attributes:
        internal: Kafka's name for each repartition topic and changelog, by the plan's name.
        computed: Keeps the names that the user's functions compute apart from those.
        logged_stores: The stores that have a changelog.
        task_counts: The number of tasks of each sub-topology. `prepare` fills in this and the rest.
        found: What Kafka says of each topic, by Kafka's name.
        configs: The settings of each internal topic, by Kafka's name.
    """

    def __init__(self, application_id: str, plan: Plan, app_wide: Mapping[str, str]) -> None:
        self.application_id = application_id
        self.plan = plan
        self.logged_stores = [spec for spec in plan.stores.values() if spec.changelog is not None]
        self.task_counts: dict[int, int] = {}
        self.found: dict[str, TopicInfo] = {}
        self.configs: dict[str, dict[str, str]] = {}
        self._app_wide = app_wide
        own = own_topics(plan, application_id)
        self.computed = ComputedTopics(plan, own)
        self._of_endpoints = {name: checked_name(own[name], "a topic") for name in plan.endpoints}
        self.internal = {
            name: checked_name(in_kafka, "an internal topic")
            for name, in_kafka in own.items()
            if name not in self._of_endpoints
        }

    def in_kafka(self, name: str) -> str:
        """Kafka's name for a topic that the plan names, or that `computed` has resolved."""
        return self.internal.get(name) or self._of_endpoints.get(name, name.removeprefix(IN_KAFKA))

    @property
    def sources(self) -> set[str]:
        """Kafka's names for the topics that the group reads."""
        return {self.in_kafka(topic) for part in self.plan.subtopologies for topic in part.sources}

    @property
    def counted_subtopologies(self) -> list[Subtopology]:
        return [part for part in self.plan.subtopologies if part.number in self.task_counts]

    @property
    def changelog_ids(self) -> dict[str, str]:
        """The id of each store's changelog topic, once the topics are prepared."""
        return {
            spec.name: self.found[self.internal[spec.changelog_topic]].id
            for spec in self.logged_stores
        }

    def partitions_of(self, names: Iterable[str]) -> list[TopicPartition]:
        """Every partition of these prepared topics, which are named as in Kafka."""
        return [(name, number) for name in names for number in range(self.found[name].partitions)]

    def count_tasks(self, admin: Admin) -> None:
        """Look up the input topics, whose partitions determine the number of tasks."""
        absent = self.find_inputs(admin)
        if missing := [topic for topic in absent if topic not in self._of_endpoints]:
            raise missing_inputs(missing)
        if awaited := [name for name in self._of_endpoints.values() if name not in self.found]:
            raise KafkaUnavailableError(f"its bridge has not made the topic {awaited[0]!r} yet")
        self.count_known_tasks()

    def find_inputs(self, admin: Admin) -> list[str]:
        """Look up the topics of inputs and endpoints, and return the inputs that Kafka lacks."""
        names = {topic: self.in_kafka(topic) for topic in self.plan.input_topics}
        of_endpoints = set(self._of_endpoints.values())  # their bridges may not have run yet
        inputs = admin.expected_topics({*names.values()} - of_endpoints)
        inputs |= admin.topics(of_endpoints)
        self.found |= inputs
        return [topic for topic, name in names.items() if name not in inputs]

    def count_known_tasks(self) -> None:
        """Count the tasks of the sub-topologies whose inputs have been found."""
        names = {topic: self.in_kafka(topic) for topic in self.plan.input_topics}
        counts = {
            it: self.found[name].partitions for it, name in names.items() if name in self.found
        }
        self.task_counts = self.plan.task_counts(counts)

    def inspect(self, admin: Admin) -> dict[str, TopicError]:
        """Return what `prepare` would raise for each internal topic, without making any.

        It passes over the sub-topologies whose tasks have not been counted. Afterwards, a topic
        that is missing is `found` with no partitions.
        """
        wanted, faults = dict(self._wanted()), {}
        existing = admin.topics(self.internal.values())
        self.configs = admin.configs(existing)
        missing = dict.fromkeys((*self.sources, *self.internal.values()), TopicInfo(0, "", 0))
        self.found = missing | self.found | existing
        for name, topic in wanted.items():
            try:
                self._check(name, topic, existing.get(name))
            except TopicError as error:
                faults[name] = error
        return faults

    def prepare(self, admin: Admin) -> None:
        """Make the topics that are missing, and check the internal ones."""
        self.count_tasks(admin)
        wanted = dict(self._wanted())
        existing = admin.topics(wanted)
        for name, topic in wanted.items():
            if name not in existing:
                self._check(name, topic, None)
                admin.create(name, topic.partitions, topic.config)
                get_logger().info("topic created", topic=name)
        existing = admin.topics(wanted)
        if len(existing) < len(wanted):
            raise KafkaUnavailableError("Kafka does not show the new internal topics yet")
        self.configs = admin.configs(wanted)
        for name, topic in wanted.items():
            self._check(name, topic, existing[name])
        admin.warn_of_single_replicas(existing)
        self.found |= existing
        sinks = (
            sink.topic for subtopology in self.plan.subtopologies for sink in subtopology.sinks
        )
        for output in (*sinks, *self.plan.policies.dead_letter_topics):
            if isinstance(output, str) and output not in self.internal:
                self.prepare_output(admin, self.in_kafka(output))

    def require_unchanged(self, admin: Admin, names: Collection[str]) -> None:
        """Raise `TopicError` unless these internal topics are still the ones that were prepared."""
        found = admin.expected_topics(names)
        if changed := [name for name in names if found.get(name) != self.found[name]]:
            raise TopicError(f"internal topic {changed[0]!r} was deleted or resized while in use")

    def prepare_output(self, admin: Admin, name: str) -> None:
        self.found[name] = admin.ensure(name, None, {**_ANY_TIME, **self._app_wide})

    def _check(self, name: str, wanted: _WantedTopic, found: TopicInfo | None) -> None:
        """Refuse an internal topic as Kafka has it, or else as it would be made."""
        if found is None:
            _check_config(name, wanted.config, wanted.store)
        else:
            _check_partitions(name, found.partitions, wanted.partitions)
            _check_config(name, self.configs[name], wanted.store)

    def _wanted(self) -> Iterator[tuple[str, _WantedTopic]]:
        for subtopology in self.counted_subtopologies:
            count = self.task_counts[subtopology.number]
            for topic in subtopology.sources.keys() & self.plan.internal_topics.keys():
                config = {**_SMALL_SEGMENTS, **self._app_wide, **_ANY_INTERNAL, **_REPARTITION}
                yield self.internal[topic], _WantedTopic(count, config)
            for spec in subtopology.stores:
                if spec.changelog is not None:
                    config = {**_SMALL_SEGMENTS, **self._app_wide, **_ANY_INTERNAL}
                    config |= {**_policy(spec), **spec.changelog}
                    yield self.internal[spec.changelog_topic], _WantedTopic(count, config, spec)


def missing_inputs(topics: Iterable[str]) -> TopicError:
    return TopicError(
        f"the topology reads {', '.join(map(repr, topics))}, which Kafka does not have. "
        "Create it, or check its name and NAKADION_KAFKA_BOOTSTRAP_SERVERS"
    )


def expires(spec: StoreSpec) -> bool:
    """Whether the store relies on Kafka to drop old entries from its changelog."""
    return spec.kind != "key-value" and spec.retention_ms is not None


def _policy(spec: StoreSpec) -> dict[str, str]:
    if not expires(spec):
        return {"cleanup.policy": "compact"}
    return {
        "cleanup.policy": "compact,delete",
        "retention.ms": str((spec.retention_ms or 0) + _DAY_MS),
    }


def _check_partitions(name: str, found: int, needed: int) -> None:
    if found != needed:
        raise TopicError(
            f"internal topic {name!r} has {found} partitions, but its inputs call for {needed}. "
            "Its keys would be on the wrong ones, so run `nakadipy streams reset`"
        )


def _check_config(name: str, config: Mapping[str, str], store: StoreSpec | None) -> None:
    """Refuse settings under which a changelog, or a repartition topic, would lose records."""
    policy = {word.strip() for word in config["cleanup.policy"].split(",")}
    retention_ms = int(config.get("retention.ms", -1)) if "delete" in policy else -1
    needed_ms = store.retention_ms if store and expires(store) else None
    faults = {
        f"cleanup.policy={'compact' if store else 'delete'}": ("compact" in policy) != bool(store),
        f"retention.ms={needed_ms or -1}{' or more' if needed_ms else ''}": (
            0 <= retention_ms < (needed_ms or math.inf)
        ),
        "retention.bytes=-1": "delete" in policy and config["retention.bytes"] != "-1",
        "message.timestamp.type=CreateTime": config["message.timestamp.type"] != "CreateTime",
    }
    if needs := [need for need, is_unmet in faults.items() if is_unmet]:
        raise TopicError(f"internal topic {name!r} would lose records; give it {', '.join(needs)}")
