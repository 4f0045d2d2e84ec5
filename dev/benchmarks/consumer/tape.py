"""A stream's bytes, rendered ahead of time and played in a loop."""

import json
import random
import uuid
import zlib
from itertools import accumulate

EVENT_TYPE = "order.placed"
EVENT_BYTES = 500
# More than twice a bridge's uncommitted limit. A cursor then names only one of the outstanding
# batches, and the client does not drop the second lap as batches that Nakadi has sent twice.
_EVENTS_PER_LAP = 96_000
_CHUNK_BYTES = 32 * 1024
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"
_CITIES = ("Berlin", "Dublin", "Helsinki", "Milano", "Warszawa", "Zurich")


def order(number: int, chance: random.Random) -> bytes:
    event = {
        "metadata": {
            "eid": str(uuid.UUID(int=chance.getrandbits(128), version=4)),
            "occurred_at": f"2024-03-01T12:{number // 60 % 60:02}:{number % 60:02}.000Z",
            "event_type": EVENT_TYPE,
            "flow_id": f"{chance.getrandbits(64):016x}",
        },
        "order_number": f"{number:012}",
        "customer_id": chance.randrange(10**6, 10**7),
        "total": chance.randrange(1000, 9999) / 100,
        "currency": "EUR",
        "express": number % 3 == 0,
        "address": {"city": chance.choice(_CITIES), "zip": str(chance.randrange(10**4, 10**5))},
        "items": [
            {"sku": f"SKU-{chance.getrandbits(32):08x}", "quantity": n, "price": 19.95}
            for n in (1, 2)
        ],
        "remark": "",
    }
    event["remark"] = "x" * (EVENT_BYTES - len(_compact(event)))
    return _compact(event)


def line(index: int, partitions: int, events: list[bytes]) -> bytes:
    """The batch with this number. Its offset follows its partition's last one, as Nakadi's do."""
    turn, partition = divmod(index, partitions)
    position = (turn + 1) * len(events)
    cursor = {
        "partition": str(partition),
        "offset": f"001-0001-{position:018}",
        "event_type": EVENT_TYPE,
        "cursor_token": str(uuid.UUID(int=index, version=4)),
    }
    listed = b',"events":[%b]' % b",".join(events) if events else b""
    return b'{"cursor":%b%b}\n' % (_compact(cursor), listed)


def index_of(cursor_token: str) -> int:
    return int(cursor_token.rpartition("-")[2], 16)


def chunked(data: bytes) -> bytes:
    """As Jetty frames it: the CRLF that ends a chunk comes only with the next."""
    parts = (data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES))
    return b"".join(b"\r\n%x\r\n%b" % (len(part), part) for part in parts)


def lines(batch_limit: int, partitions: int, events: int = _EVENTS_PER_LAP) -> list[bytes]:
    """Batches that go round the partitions a whole number of times."""
    chance = random.Random(1)
    orders = [order(number, chance) for number in range(max(2000, batch_limit))] * 2
    batches = -(-events // (batch_limit * partitions)) * partitions
    firsts = (index * batch_limit % (len(orders) // 2) for index in range(batches))
    return [
        line(index, partitions, orders[first : first + batch_limit])
        for index, first in enumerate(firsts)
    ]


class Tape:
    """One lap of batches as HTTP chunks, from which any range can be sent without copying."""

    def __init__(self, batch_limit: int, partitions: int, *, gzip: bool) -> None:
        parts = lines(batch_limit, partitions)
        self.batches = len(parts)
        self.prelude = chunked(_GZIP_HEADER) if gzip else b""
        if gzip:  # a lap refers to nothing before its start, so it can follow itself
            deflater = zlib.compressobj(wbits=-15)
            parts = [deflater.compress(part) + deflater.flush(zlib.Z_SYNC_FLUSH) for part in parts]
        parts = list(map(chunked, parts))
        self._starts = [0, *accumulate(map(len, parts))]
        self._bytes = memoryview(b"".join(parts))

    def play(self, start: int, end: int) -> memoryview:
        return self._bytes[self._starts[start] : self._starts[end]]


def _compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
