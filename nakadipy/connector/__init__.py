"""Nakadi over HTTP, and the protocols through which the client uses it."""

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
