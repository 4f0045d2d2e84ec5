"""One instance. SOAK_NAME begins the names of its event types and topics."""

import os
from datetime import timedelta

from dev.soak.streams.instance import run_with_reports
from nakadipy.bridge import NakadiSource
from nakadipy.streams import JoinWindow, Session, StreamsApp, StreamsBuilder, Topology, Tumbling

OUTPUTS = ("hours", "suppressed", "sessions", "pairs", "planes", "global")
_GRACE = timedelta(minutes=10)


def topology() -> Topology:
    name = os.environ["SOAK_NAME"]
    builder = StreamsBuilder(
        on_late_record="fail", watermarks=False if os.environ["SOAK_WATERMARKS"] == "off" else None
    )
    flights = builder.stream(NakadiSource(f"{name}.flights", key="flight"))
    planes = builder.table(NakadiSource(f"{name}.planes", key="tailnum"))
    all_planes = builder.global_table(NakadiSource(f"{name}.all-planes", key="tailnum"))
    by_plane = flights.filter(lambda it: it["tailnum"]).select_key(lambda it: it["tailnum"])
    by_carrier = flights.group_by(lambda it: it["carrier"])
    hours = Tumbling(timedelta(hours=1), grace=_GRACE)
    shifts = Session(timedelta(hours=8), grace=_GRACE)
    windowed = {
        "hours": by_carrier.windowed_by(hours, emit="final").count(),
        "suppressed": by_carrier.windowed_by(hours).count().suppress(),
        "sessions": by_plane.group_by_key().windowed_by(shifts, emit="final").count(),
    }
    results = {
        output: table.to_stream().map(lambda it, count: (it.key, [it.start_ms, it.end_ms, count]))
        for output, table in windowed.items()
    }
    by_destination = flights.select_key(lambda it: it["dest"])
    sides = by_destination.split(newark=lambda it: it["origin"] == "EWR", default="others")
    near = JoinWindow(timedelta(minutes=15), grace=_GRACE)
    results |= {
        "pairs": sides["newark"].outer_join(sides["others"], _both_eids, window=near),
        "planes": by_plane.left_join(planes, _with_owner),
        "global": by_plane.left_join(all_planes, _with_owner),
    }
    for output in OUTPUTS:
        results[output].to(f"{name}-{output}")
    return builder.build()


def _both_eids(left, right):
    return [flight and flight["metadata"]["eid"] for flight in (left, right)]


def _with_owner(flight, plane):
    return [flight["metadata"]["eid"], plane and plane["carrier"]]


if __name__ == "__main__":
    run_with_reports(StreamsApp(os.environ["SOAK_NAME"], topology()))
