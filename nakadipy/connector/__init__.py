"""Nakadi over HTTP, and the protocols through which the client uses it.

`protocols` says what a client needs from Nakadi, and `http_connector` is the implementation. It
sends requests through `http`, with a token from `auth`. `stream` makes batches of a stream's bytes.
`admin` has event types, subscriptions and cursors, and `publishing` the `Publisher`. `avro` lets
both that and a stream treat an Avro event type as JSON.
"""

from nakadipy.connector.http_connector import HttpConnector
from nakadipy.connector.protocols import (
    ByteStream,
    Checkpoints,
    FindsSubscription,
    NakadiConnector,
    ProvidesCursors,
    ProvidesStreamInfo,
    PublishesEvents,
    ReadsStream,
)
from nakadipy.connector.stream.batches import Batch, BatchStream

__all__ = [
    "Batch",
    "BatchStream",
    "ByteStream",
    "Checkpoints",
    "FindsSubscription",
    "HttpConnector",
    "NakadiConnector",
    "ProvidesCursors",
    "ProvidesStreamInfo",
    "PublishesEvents",
    "ReadsStream",
]
