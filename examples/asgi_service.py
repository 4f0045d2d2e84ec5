"""A web service that consumes flights in the background, and serves what it has counted.

    pip install starlette uvicorn
    uvicorn examples.asgi_service:app     # with NAKADION_* set, or a .env

The server owns the signals and the event loop. On SIGTERM it ends the lifespan, which lets the
running batch finish and commits it. If the client fails, `/health/live` turns 503, so that the
service is restarted instead of serving stale numbers.

The counts live in memory: they start at zero, and a batch that comes twice counts twice.
sqlite_totals.py shows how to be exact.
"""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from nakadipy import AfterBatchAction, BatchInfo, Handler, NakadiClient


@dataclass
class Flight:
    """The one field of a flight event that is needed here."""

    carrier: str


class CountFlights(Handler[Flight]):
    """Counts each carrier's flights, in a counter that the routes read."""

    def __init__(self, counts: Counter[str]) -> None:
        self.counts = counts

    async def handle(self, events: list[Flight], info: BatchInfo) -> AfterBatchAction:
        # This runs on the same event loop as the routes, so they can share state without a lock.
        self.counts.update(flight.carrier for flight in events)
        return AfterBatchAction.CONTINUE


@asynccontextmanager
async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Any]]:
    counts: Counter[str] = Counter()
    async with NakadiClient(CountFlights(counts), registry=REGISTRY) as client:
        yield {"client": client, "counts": counts}


async def flights(request: Request) -> Response:
    return JSONResponse(request.state.counts)


async def live(request: Request) -> Response:
    client = request.state.client
    health = client.health()
    return JSONResponse(asdict(health), 200 if health.live and client.is_running else 503)


async def ready(request: Request) -> Response:
    health = request.state.client.health()
    return JSONResponse(asdict(health), 200 if health.ready else 503)


def metrics(request: Request) -> Response:
    # Not async, so that Starlette collects on a thread, and the handler is not held up.
    return Response(generate_latest(REGISTRY), media_type=CONTENT_TYPE_LATEST)


app = Starlette(
    routes=[
        Route("/flights", flights),
        Route("/health/live", live),
        Route("/health/ready", ready),
        Route("/metrics", metrics),
    ],
    lifespan=lifespan,
)
