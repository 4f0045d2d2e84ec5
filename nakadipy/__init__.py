"""A Nakadi consumer: set `NAKADION_*`, write a `Handler`, and run a `NakadiClient`.

The public names are imported from here, and from `bridge`, `local`, `streams` and `testing`. Every
other module is private.

A batch comes from Nakadi through the `connector`, and `subscription` passes it to the `handlers`,
which call the user's code, or to the `bridge`, which writes it to Kafka for `streams`. Events that
fail go to `dead_letters`. `service` has what everything that runs shares, `monitoring` its metrics
and health, and `settings` its configuration. `local` is an embedded Nakadi, on which `testing` and
the `--local` option of the `cli` are built.
"""

from typing import TYPE_CHECKING

from nakadipy.support.lazy import lazy_names

if TYPE_CHECKING:
    from nakadipy.client import NakadiClient
    from nakadipy.connector import (
        Batch,
        BatchStream,
        ByteStream,
        Checkpoints,
        FindsSubscription,
        HttpConnector,
        NakadiConnector,
        ProvidesCursors,
        ProvidesStreamInfo,
        PublishesEvents,
        ReadsStream,
    )
    from nakadipy.connector.auth.oauth import OAuthToken
    from nakadipy.connector.auth.tokens import FileToken, FixedToken, ProvidesToken
    from nakadipy.connector.publishing.envelopes import business_event, data_change_event
    from nakadipy.connector.publishing.publisher import Publisher
    from nakadipy.dead_letters import (
        DeadLetter,
        DeadLetterEventType,
        DeadLetterFile,
        DeadLetterSink,
    )
    from nakadipy.errors import (
        AbortedError,
        CertificateError,
        ClientError,
        ConflictError,
        ConnectionFailedError,
        CursorUnprocessableError,
        DeadLetterError,
        EventDecodeError,
        EventFileError,
        ForbiddenError,
        HandlerError,
        InvalidResponseError,
        InvalidTokenError,
        LineTooLongError,
        NakadiError,
        NoEventTypeError,
        NoSubscriptionError,
        OffsetUnavailableError,
        PublishError,
        Reject,
        RequestError,
        Retry,
        RetryLimitError,
        ServerError,
        SettingsError,
        StreamGoneError,
        StreamSilentError,
        TokenError,
        TokenUnavailableError,
        UnauthorizedError,
        UnparsableBatchError,
    )
    from nakadipy.events import DataChange, EventInfo, Metadata
    from nakadipy.handlers.event_handler import EventHandler
    from nakadipy.handlers.handler import Handler
    from nakadipy.handlers.router import Router
    from nakadipy.model import (
        AfterBatchAction,
        BatchInfo,
        CommitResult,
        Cursor,
        EventType,
        EventTypeInfo,
        PartitionId,
        PartitionInfo,
        PublishResult,
        Rejection,
        StreamId,
        StreamInfo,
        StreamParameters,
        SubscriptionId,
        Token,
    )
    from nakadipy.monitoring.health import Health, State
    from nakadipy.monitoring.metrics import Lag, Metrics, Timings
    from nakadipy.resources import (
        Authorization,
        EventTypeDefinition,
        PartitionRange,
        Principal,
        SchemaCheck,
        SchemaVersion,
        Subscription,
    )
    from nakadipy.service.lifecycle import run_all
    from nakadipy.settings import (
        ConnectorSettings,
        KafkaSettings,
        Settings,
        StreamsAppSettings,
        StreamSettings,
        WorkerSettings,
    )
else:
    __getattr__, __dir__ = lazy_names(
        globals(),
        # First what a stream application may ask for, so that it loads nothing of Nakadi's.
        "errors",
        "monitoring.metrics",
        "monitoring.health",
        "settings",
        "service.lifecycle",
        "model",
        "events",
        "resources",
        "connector.auth.tokens",
        "connector",
        "connector.publishing.envelopes",
        "connector.auth.oauth",
        "connector.publishing.publisher",
        "dead_letters",
        "handlers.handler",
        "handlers.event_handler",
        "handlers.router",
        "client",
    )

__all__ = [
    "AbortedError",
    "AfterBatchAction",
    "Authorization",
    "Batch",
    "BatchInfo",
    "BatchStream",
    "ByteStream",
    "CertificateError",
    "Checkpoints",
    "ClientError",
    "CommitResult",
    "ConflictError",
    "ConnectionFailedError",
    "ConnectorSettings",
    "Cursor",
    "CursorUnprocessableError",
    "DataChange",
    "DeadLetter",
    "DeadLetterError",
    "DeadLetterEventType",
    "DeadLetterFile",
    "DeadLetterSink",
    "EventDecodeError",
    "EventFileError",
    "EventHandler",
    "EventInfo",
    "EventType",
    "EventTypeDefinition",
    "EventTypeInfo",
    "FileToken",
    "FindsSubscription",
    "FixedToken",
    "ForbiddenError",
    "Handler",
    "HandlerError",
    "Health",
    "HttpConnector",
    "InvalidResponseError",
    "InvalidTokenError",
    "KafkaSettings",
    "Lag",
    "LineTooLongError",
    "Metadata",
    "Metrics",
    "NakadiClient",
    "NakadiConnector",
    "NakadiError",
    "NoEventTypeError",
    "NoSubscriptionError",
    "OAuthToken",
    "OffsetUnavailableError",
    "PartitionId",
    "PartitionInfo",
    "PartitionRange",
    "Principal",
    "ProvidesCursors",
    "ProvidesStreamInfo",
    "ProvidesToken",
    "PublishError",
    "PublishResult",
    "Publisher",
    "PublishesEvents",
    "ReadsStream",
    "Reject",
    "Rejection",
    "RequestError",
    "Retry",
    "RetryLimitError",
    "Router",
    "SchemaCheck",
    "SchemaVersion",
    "ServerError",
    "Settings",
    "SettingsError",
    "State",
    "StreamGoneError",
    "StreamId",
    "StreamInfo",
    "StreamParameters",
    "StreamSettings",
    "StreamSilentError",
    "StreamsAppSettings",
    "Subscription",
    "SubscriptionId",
    "Timings",
    "Token",
    "TokenError",
    "TokenUnavailableError",
    "UnauthorizedError",
    "UnparsableBatchError",
    "WorkerSettings",
    "business_event",
    "data_change_event",
    "run_all",
]
