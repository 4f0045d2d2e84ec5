"""Checks the PIN that a guest types at check-in against the one in their booking.

    nakadipy streams run examples.streams.pin_check_in:topology --key booking \\
        --local bookings=examples/streams/data/bookings.jsonl \\
        --local check-ins=examples/streams/data/check-ins.jsonl

No PIN reaches the output. The two input topics and the table's changelog do hold them.
"""

import hmac
from dataclasses import dataclass, field

from nakadipy.streams import StreamsBuilder


@dataclass
class Booking:
    """A guest's room, and the PIN that opens it."""

    room: int
    pin: str = field(repr=False)


@dataclass
class CheckIn:
    """The PIN that a guest has typed, and at which desk."""

    desk: str
    pin: str = field(repr=False)


def decide(check_in: CheckIn, booking: Booking | None) -> dict[str, object]:
    # One answer for both, so that it does not tell which bookings exist.
    if booking is None or not hmac.compare_digest(check_in.pin.encode(), booking.pin.encode()):
        return {"desk": check_in.desk, "admitted": False}
    return {"desk": check_in.desk, "admitted": True, "room": booking.room}


builder = StreamsBuilder()
bookings = builder.table("bookings", value_serde=Booking)
builder.stream("check-ins", value_serde=CheckIn).left_join(bookings, decide).to("decisions")
topology = builder.build()
