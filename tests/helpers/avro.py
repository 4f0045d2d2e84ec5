"""A payment as an Avro record, and as the class that reads it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

from nakadipy import Metadata

MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}
MOMENT = {"type": "long", "logicalType": "timestamp-micros"}
NOON = datetime(2030, 1, 1, 12, 0, 0, 123456, UTC)
TRACE = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}


def record(name="Event", /, **fields):
    """A field is its type, or a pair of its type and its default."""
    listed = [
        {"name": field} | dict(zip(("type", "default"), kind, strict=True))
        if isinstance(kind, tuple)
        else {"name": field, "type": kind}
        for field, kind in fields.items()
    ]
    return {"type": "record", "name": name, "fields": listed}


PAYMENT = record("shop.Payment", id="long", amount=MONEY, paid_at=MOMENT)


@dataclass
class Payment:
    id: int
    amount: Decimal
    paid_at: datetime
    metadata: Metadata | None = None
