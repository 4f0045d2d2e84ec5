"""The Kafka client ids by which a stream application's instances tell each other who they are."""

from hypothesis import strategies as st

from dev.fuzz.inputs import check, damaged
from nakadipy.kafka.admin import Member
from nakadipy.streams import StreamsBuilder
from nakadipy.streams.cluster.assignment import (
    client_id_of,
    instance_of,
    knows_watermarks,
    why_apart,
)
from nakadipy.streams.cluster.topics import Topics


def _topics_of_an_application_that_reads(topic: str) -> Topics:
    builder = StreamsBuilder()
    builder.stream(topic).to("out")
    return Topics("app", builder.build().plan(), {})


_OURS, _OTHERS = map(_topics_of_an_application_that_reads, ("orders", "payments"))


def _member(client_id: str) -> Member:
    return Member(client_id, (False, client_id), (("orders", 0),))


def a_client_id_reads_back(instance_id: str, address: tuple[str | None, int | None]) -> None:
    member = _member(client_id_of(instance_id, _OURS, *address))
    instance = instance_of(member, _OURS)
    assert (instance.id, instance.host, instance.port) == (instance_id, *address)
    assert knows_watermarks(member)
    assert why_apart([member], _OURS) is None
    assert why_apart([member], _OTHERS) is not None


def a_strangers_client_id_is_read_without_an_error(data: bytes) -> None:
    """Any Kafka consumer can join the group by mistake, under any client id."""
    member = _member(data.decode(errors="replace"))
    instance = instance_of(member, _OURS)
    assert instance.id in member.client_id
    assert (why_apart([member], _OURS) or "").isprintable()


_IDS = st.text("0123456789abcdef", min_size=1, max_size=32)
_HOSTS = st.text("az09_.:-", min_size=1, max_size=20)
_ADDRESSES = st.just((None, None)) | st.tuples(_HOSTS, st.integers(1, 65535))
_CLIENT_IDS = st.builds(lambda id_, address: client_id_of(id_, _OURS, *address), _IDS, _ADDRESSES)

CHECKS = [
    check(a_client_id_reads_back, _IDS, _ADDRESSES),
    check(a_strangers_client_id_is_read_without_an_error, damaged(_CLIENT_IDS.map(str.encode))),
]
