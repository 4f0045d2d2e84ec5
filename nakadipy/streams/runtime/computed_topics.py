"""Keeps the topics that the user's functions name apart from the topology's own.

A plan calls its internal topics and its endpoints by short names, which are not their names in
Kafka. A name that a function computes is always Kafka's, even if it is spelt like one of those.
"""

from collections.abc import Mapping

from nakadipy.service.logs import get_logger
from nakadipy.streams.endpoints import SinkEndpoint
from nakadipy.streams.runtime.plan import Plan

IN_KAFKA = "kafka:"
"""Marks a name as Kafka's where it would be taken for a short one. No topic's name has a colon."""


def own_topics(plan: Plan, application_id: str) -> dict[str, str]:
    """Returns Kafka's name for each topic that the plan calls by a short one."""
    changelogs = (it.changelog_topic for it in plan.stores.values() if it.changelog is not None)
    internal = {name: f"{application_id}-{name}" for name in (*plan.internal_topics, *changelogs)}
    return internal | {name: it.in_kafka(application_id) for name, it in plan.endpoints.items()}


class ComputedTopics:
    """Turns computed names into those that a `RecordCollector` takes.

    Args:
        own: The result of `own_topics`.
    """

    def __init__(self, plan: Plan, own: Mapping[str, str]) -> None:
        self._own = own
        self._own_in_kafka = set(own.values())
        self._sinks = {name for name, it in plan.endpoints.items() if isinstance(it, SinkEndpoint)}

    def resolve(self, name: str) -> str:
        """Raises `ValueError` for one of the application's topics, which a record would spoil."""
        if name in self._own_in_kafka:
            raise ValueError(
                f"the application keeps the topic {name!r} for its own use; choose another"
            )
        if name in self._sinks:
            self._sinks.remove(name)
            get_logger().warning(
                "a function chose a Kafka topic that is named like a sink's event type",
                topic=name,
                advice="these records do not reach Nakadi; if they should, use split and the sink",
            )
        return IN_KAFKA + name if name in self._own else name
