"""One instance. It keeps a report on itself in a file, and its stores too when asked."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from dev.soak.streams.expected import APPLICATION, GROUPS, JOIN_MS, WINDOW_MS
from nakadipy.streams import JoinWindow, QueryError, StreamsApp, StreamsBuilder, Topology, Tumbling
from nakadipy.streams import transducers as xf

# An order can reach its task long after later payments have, and none may be dropped as late.
_GRACE = timedelta(days=1)


def topology() -> Topology:
    builder = StreamsBuilder()
    orders, payments = builder.stream("orders"), builder.stream("payments")
    orders.group_by(lambda n: f"group-{n % GROUPS}").count(name="counts").to_stream().to("counts")
    (
        orders.group_by_key()
        .windowed_by(Tumbling(timedelta(milliseconds=WINDOW_MS), grace=_GRACE))
        .aggregate(lambda: [0, 0, 0], lambda n, was: [was[0] + 1, was[1] + n, n], name="windows")
        .to_stream()
        .map(lambda window, totals: (_flat(window), totals))
        .to("windows")
    )
    near = JoinWindow(timedelta(milliseconds=JOIN_MS), grace=_GRACE)
    orders.join(payments, lambda order, paid: [paid, order], window=near, name="paid").to("joined")
    steps = xf.dedupe(), xf.map(lambda n: [n]), xf.map_indexed(lambda index, it: [index, *it])
    orders.transduce(*steps, name="numbered").to("numbered")
    return builder.build()


def _flat(window) -> str:
    return f"{window.key}@{window.start_ms}"


def _write(path: Path, content: object) -> None:
    unfinished = path.with_suffix(".new")
    unfinished.write_text(json.dumps(content))
    unfinished.replace(path)


def _report(app: StreamsApp) -> dict[str, object]:
    metrics, health = app.metrics(), app.health()
    return {
        "at": time.time(),
        "state": metrics.state.value,
        "tasks": metrics.active_tasks,
        "processed": metrics.processed,
        "commits": metrics.commits,
        "lost_commits": metrics.lost_commits,
        "restored": metrics.restored_records,
        "live": health.live,
        "consuming": health.consuming,
        "detail": health.detail,
    }


def _stores(app: StreamsApp) -> dict[str, object]:
    return {
        "counts": list(app.kv_store("counts").all()),
        "windows": [(_flat(window), it) for window, it in app.window_store("windows").all()],
    }


def _serve(report: Callable[[], object], stores: Callable[[], object]) -> None:
    files, parent = Path(sys.argv[1]), int(sys.argv[2])
    while os.getppid() == parent:
        _write(files.with_suffix(".report"), report())
        if (request := files.with_suffix(".ask")).exists():
            with suppress(QueryError):
                contents = stores()
                request.unlink()
                _write(files.with_suffix(".stores"), contents)
        time.sleep(0.1)
    os._exit(1)


def start_reporting(report: Callable[[], object], stores: Callable[[], object] = dict) -> None:
    """Keep the files that the fleet reads, and end this process if the fleet's has ended."""
    threading.Thread(target=_serve, args=(report, stores), daemon=True).start()


def run_with_reports(app: StreamsApp) -> None:
    start_reporting(lambda: _report(app), lambda: _stores(app))
    app.run()


if __name__ == "__main__":
    run_with_reports(StreamsApp(APPLICATION, topology()))
