"""Nakadi over HTTP, and the protocols through which the client uses it."""

from nakadipy.connector.batches import Batch, BatchStream
from nakadipy.connector.http import HttpConnector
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
