"""Notices state and offsets that no longer belong together."""

import time
from collections.abc import Collection, Iterable
from contextlib import closing

import structlog

from nakadipy.kafka.errors import KafkaUnavailableError
from nakadipy.kafka.messages import End, TopicPartition
from nakadipy.kafka.readers import Committed, GroupReader, LogReader
from nakadipy.streams.cluster.context import InstanceContext
from nakadipy.streams.errors import StateError
from nakadipy.streams.runtime.task import replaced_changelogs

_PEEK_SECS = 5


def check_before_joining(
    link: InstanceContext, reader: GroupReader, sources: Collection[str]
) -> None:
    """For all tasks. Or those without state would write their output again before one refuses."""
    if link.settings.on_state_mismatch != "stop" or not link.topics.changelog_ids:
        return
    inputs = _partitions(link, sources)
    if starts := reader.committed(inputs):
        check_changelogs(link, starts.values())
    # Asked again, because another instance may have made the first commit meanwhile.
    elif _has_state(link) and not reader.committed(inputs):
        report_lost_offsets(link, "the application")


def check_changelogs(link: InstanceContext, starts: Iterable[Committed]) -> None:
    """Before the restore, which would empty the local copies."""
    ids = link.topics.changelog_ids
    if lost := {name for start in starts for name in replaced_changelogs(start.metadata, ids)}:
        _report(link, f"the changelog of store {min(lost)!r} was deleted", "with that store empty")


def report_lost_offsets(link: InstanceContext, owner: str) -> None:
    problem = f"{owner} has state but no offsets; Kafka expires those of a stopped application"
    _report(link, problem, "and count all its input on top of that state")


def _report(link: InstanceContext, problem: str, consequence: str) -> None:
    if link.settings.on_state_mismatch == "stop":
        raise StateError(
            f"{problem}. Run `nakadipy streams reset` to rebuild the state from the input, or "
            f"start once with NAKADION_ON_STATE_MISMATCH=continue to go on {consequence}"
        )
    link.status.counts["incomplete_restores"] += 1
    structlog.get_logger("nakadipy").error("state and offsets do not match", problem=problem)


def _partitions(link: InstanceContext, topics: Iterable[str]) -> list[TopicPartition]:
    return [(topic, n) for topic in topics for n in range(link.topics.found[topic].partitions)]


def _has_state(link: InstanceContext) -> bool:
    """Whether a changelog holds a committed record."""
    logged = (spec for spec in link.topics.plan.stores.values() if spec.changelog is not None)
    partitions = _partitions(link, (link.topics.in_kafka(spec.changelog_topic) for spec in logged))
    starts, ends = link.admin.starts(partitions), link.admin.ends(partitions)
    if not (unread := {tp: at for tp, at in starts.items() if at < ends[tp]}):
        return False
    with closing(LogReader(link.clients, f"{link.application_id}-restore")) as reader:
        reader.assign(unread)
        deadline = time.monotonic() + _PEEK_SECS
        while unread:
            if time.monotonic() > deadline:
                raise KafkaUnavailableError("cannot read the changelogs yet")
            for item in reader.read(1, 0.1):
                if not isinstance(item, End):
                    return True
                unread.pop((item.topic, item.partition), None)
    return False
