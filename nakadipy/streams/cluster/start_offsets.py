"""Where an application begins to read the partitions on which it has no offset.

`start="latest"` means the end that a topic had at the first start. If each task looked that end up
for itself, a crash or a rebalance before its first commit would skip what had come meanwhile. So a
start is turned into offsets once, for all partitions, and noted in a topic of the application's
before any task runs. A partition that the note lacks was added later, and is read whole.

The group's offsets would not do as the note. They expire, and can be set only while the group is
empty. Nor can two instances that start together agree on them, whereas a topic orders its records:
the first note on an input counts, until `streams reset --to` adds one that replaces all before it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import closing, suppress
from datetime import datetime

import msgspec

from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaUnavailableError, TransactionLostError
from nakadipy.kafka.messages import TopicPartition
from nakadipy.kafka.readers import LogReader
from nakadipy.kafka.writer import Writer
from nakadipy.service.logs import get_logger
from nakadipy.streams.checks import checked_name, is_name
from nakadipy.streams.cluster.tails import read_tails
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.errors import StateError
from nakadipy.streams.runtime.inputs import as_millis, makes_only_tables
from nakadipy.streams.runtime.plan import Start
from nakadipy.support import clock

_FORMAT = 1
_KEPT_FOR_EVER = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


class TopicStart(msgspec.Struct):
    """Where one input topic is read from."""

    topic_id: str
    """The offsets say nothing of a topic that has since been made anew."""
    offsets: list[int]
    """By partition. It is empty for a topic that is read whole."""


class _Note(msgspec.Struct):
    format: int
    topics: dict[str, TopicStart] = {}
    is_reset: bool = False


class StartOffsets:
    """Reads and writes an application's notes. Topics have Kafka's names throughout.

    Each method tries once, and can be called again after a `KafkaUnavailableError`.

    Args:
        admin: Gives the admin client to use now.
        on_wait: Gets the reason while a write takes long, and may raise to end the wait.
    """

    def __init__(
        self,
        clients: Clients,
        topics: Topics,
        admin: Callable[[], Admin],
        on_wait: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.topic = f"{topics.application_id}-nakadipy-starts"
        self._clients = clients
        self._topics = topics
        self._admin = admin
        self._on_wait = on_wait
        self._fixed: dict[str, TopicStart] = {}

    @property
    def wanted(self) -> dict[str, Start]:
        """The `start` of each topic that the topology does not read from its beginning."""
        topics = self._topics
        sources = (item for part in topics.plan.subtopologies for item in part.sources.items())
        return {topics.in_kafka(name): it.start for name, it in sources if it.start != "earliest"}

    @property
    def streams(self) -> list[str]:
        """The inputs that a start applies to. An empty table needs all of its topic."""
        topics, plan = self._topics, self._topics.plan
        return sorted(
            topics.in_kafka(topic)
            for part in plan.subtopologies
            for topic, source in part.sources.items()
            if topic not in plan.internal_topics
            and (source.start != "earliest" or not makes_only_tables(source, part, plan))
        )

    def exists(self) -> bool:
        """Whether the topic of the notes does. An application without one needs no ACL for it."""
        return is_name(self.topic) and self._admin().shows_topic(self.topic)

    def fix(self) -> None:
        """Note the offsets for each source's `start`, unless that has been done."""
        if not (wanted := self.wanted):
            return
        if missing := wanted.keys() - (noted := self.read()).keys():
            # An application that has read a topic must not skip to its end if the offsets expire.
            read = {topic for topic, _ in self._admin().committed(self._topics.application_id)}
            starts = {it: "earliest" if it in read else wanted[it] for it in missing}
            self._write(_Note(_FORMAT, self.look_up(starts)))
            if missing - (noted := self.read()).keys():
                raise KafkaUnavailableError(f"Kafka does not show the note in {self.topic!r} yet")
            for topic in sorted(missing - read):
                get_logger().info("the start is fixed", topic=topic, offsets=noted[topic].offsets)
        self._fixed = noted

    def replace(self, starts: Mapping[str, TopicStart]) -> None:
        """Make these the application's starts, in place of all earlier ones."""
        self._write(_Note(_FORMAT, dict(starts), is_reset=True))

    def look_up(self, starts: Mapping[str, Start]) -> dict[str, TopicStart]:
        """The offsets that these starts stand for now. The topics must have been found."""
        admin, found = self._admin(), {}
        for topic, start in starts.items():
            partitions = [] if start == "earliest" else self._topics.partitions_of([topic])
            # The ends come first. A record that arrives between the two requests is then read.
            offsets = admin.committed_ends(partitions)
            if isinstance(start, datetime):
                offsets |= admin.offsets_at(partitions, max(0, as_millis(start)))
            found[topic] = TopicStart(
                self._topics.found[topic].id, [offsets[tp] for tp in partitions]
            )
        return found

    def of(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """The noted offsets, for those of the partitions that have one."""
        # A topic that is a table's now may have a note from a version that read it as a stream.
        topics, streams = self._topics, self.streams
        if not (inputs := [tp for tp in partitions if tp[0] in streams]):
            return {}
        # The broker that is asked now may not have heard of a topic that was only just made.
        noted = self._fixed | self.read()
        offsets = {
            (topic, number): offset
            for topic in {topic for topic, _ in inputs} & noted.keys()
            if noted[topic].topic_id == topics.found[topic].id
            for number, offset in enumerate(noted[topic].offsets)
        }
        return {tp: offsets[tp] for tp in inputs if tp in offsets}

    def read(self) -> dict[str, TopicStart]:
        """The note that counts for each topic."""
        if not self.exists():
            return {}
        admin, tp = self._admin(), (self.topic, 0)
        span = range(admin.starts([tp])[tp], admin.ends([tp])[tp])
        with closing(LogReader(self._clients, f"{self._topics.application_id}-starts")) as reader:
            records = read_tails(reader, {tp: span})[tp].records
        return noted_starts((record.value for record in records), self.topic)

    def _write(self, note: _Note) -> None:
        config = {**self._clients.settings.kafka_topic, **_KEPT_FOR_EVER}
        self._admin().ensure(checked_name(self.topic, "an internal topic"), 1, config)
        client_id = f"{self._topics.application_id}-starts"
        with closing(Writer(self._clients, client_id, None, self._on_wait)) as writer:
            try:
                writer.send(self.topic, 0, None, msgspec.json.encode(note), clock.now_ms(), ())
                writer.commit()
            except TransactionLostError as error:  # writing a note twice does no harm
                raise KafkaUnavailableError(str(error)) from None


def noted_starts(notes: Iterable[bytes | None], topic: str) -> dict[str, TopicStart]:
    """The start that counts for each input, given the values of the notes' topic in their order."""
    noted: dict[str, TopicStart] = {}
    for data in notes:
        note = _decoded(data, topic)
        noted = note.topics if note.is_reset else note.topics | noted
    return noted


def _decoded(data: bytes | None, topic: str) -> _Note:
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        if (note := msgspec.json.decode(data or b"", type=_Note)).format == _FORMAT:
            return note
    raise StateError(
        f"topic {topic!r} has a record that is not in format {_FORMAT}. If a later "
        "nakadipy wrote it, upgrade; otherwise run `nakadipy streams reset` without --to"
    )
