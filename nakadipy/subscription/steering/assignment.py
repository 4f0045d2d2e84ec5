"""Who has which partition of a subscription and how far behind it is, from Nakadi's statistics."""

from nakadipy.model import PartitionInfo, StreamInfo
from nakadipy.subscription.ledger import PartitionKey


class Assignment:
    """One reading of the statistics.

    A stream either names its partitions, or takes an even share of those that no stream has named.
    A subscription has a slot for as many streams of the second kind as it has such partitions.

    Attributes:
        streams: The ids of all streams that have a partition.
        sharing_streams: Those that take a share. A client has one, however many it has in all.
        free_slots: How many more of those Nakadi would let in.
    """

    def __init__(self, statistics: StreamInfo) -> None:
        self.partitions: dict[PartitionKey, PartitionInfo] = {
            (event_type.event_type, partition.partition): partition
            for event_type in statistics.event_types
            for partition in event_type.partitions
        }
        self._shared = [
            info for info in self.partitions.values() if info.assignment_type != "direct"
        ]
        self.streams = {info.stream_id for info in self.partitions.values() if info.stream_id}
        self.sharing_streams = {info.stream_id for info in self._shared if info.stream_id}
        self.free_slots = len(self._shared) - len(self.sharing_streams)

    @property
    def unowned(self) -> list[PartitionKey]:
        return [key for key, info in self.partitions.items() if info.stream_id is None]

    @property
    def has_lags(self) -> bool:
        """False for a subscription that has never been read."""
        return any(info.unconsumed_events is not None for info in self.partitions.values())

    @property
    def shared_lag(self) -> int:
        """The lag of the partitions that no stream has named."""
        return sum(info.unconsumed_events or 0 for info in self._shared)

    @property
    def is_settled(self) -> bool:
        """Whether no hand-over is under way. The stream that waits for one is not listed."""
        return all(info.state != "reassigning" for info in self.partitions.values())

    def lag(self, key: PartitionKey) -> int:
        info = self.partitions.get(key)
        return (info and info.unconsumed_events) or 0

    def owned_by(self, stream_id: str) -> list[PartitionKey]:
        return [key for key, info in self.partitions.items() if info.stream_id == stream_id]

    def leaving(self, stream_id: str) -> list[PartitionKey]:
        """The stream's partitions that Nakadi wants to hand to another stream."""
        owned = self.owned_by(stream_id)
        return [key for key in owned if self.partitions[key].state == "reassigning"]
