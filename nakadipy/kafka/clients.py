"""Configures librdkafka's clients, and reads their complaints."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import confluent_kafka
from confluent_kafka import KafkaError as Code

from nakadipy.errors import SettingsError
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError
from nakadipy.kafka.extensions import resolved
from nakadipy.kafka.throttling import Throttling
from nakadipy.kafka.timeouts import AdaptiveTimeout
from nakadipy.service.logs import get_logger
from nakadipy.settings.kafka import SCOPES, Callback, KafkaSettings
from nakadipy.support.clock import LogThrottle
from nakadipy.support.text import printable, without_secrets

T = TypeVar("T")
Role = Literal["admin", "consumer", "producer"]

_REPEAT_SECS = 30
_CONNECT_MS = 10_000
SOCKET_TIMEOUT_MS = 10_000
"""When a connection to a silent broker is given up. Kafka has replaced that broker after 9 s."""
_MOST_FETCHED_BYTES = 5_000_000
"""A whole fetch must arrive within the socket's timeout, or it is asked for again and again."""
# librdkafka refuses sizes that contradict each other, so a user who sets one gets its own defaults.
_FETCH_SIZES = ("fetch.max.bytes", "message.max.bytes", "receive.message.max.bytes")
_COMPLAINT_SECS = 35  # librdkafka repeats a complaint that still holds every 30 s
_DEFAULTS: dict[Role, dict[str, str]] = {
    "admin": {},
    "consumer": {
        "session.timeout.ms": "20000",
        "socket.timeout.ms": str(SOCKET_TIMEOUT_MS),
        "heartbeat.interval.ms": "500",
        # A silent broker cannot say that it has been replaced, so a reader keeps asking the others.
        # Otherwise it would wait out a socket's timeout on each connection that it next uses.
        "coordinator.query.interval.ms": "1000",
        "topic.metadata.refresh.interval.ms": "3000",
        "metadata.max.age.ms": "900000",  # the usual age, which would shrink with the interval
        "fetch.wait.max.ms": "50",
        "fetch.queue.backoff.ms": "10",
        "fetch.error.backoff.ms": "100",
        "queued.max.messages.kbytes": "32768",
    },
    "producer": {
        # A frozen broker still takes connections. Only its silence at this request gives it away.
        "api.version.request.timeout.ms": "4000",
        "compression.type": "lz4",
        "linger.ms": "20",
        "queue.buffering.max.kbytes": "65536",
    },
}
# The guarantees rest on these properties, so users cannot change them. None stands for a property
# that is set for each client, or that must stay unset.
_FIXED: dict[Role, dict[str, str | None]] = {
    "admin": {"client.id": None, "bootstrap.servers": None, "allow.auto.create.topics": "false"},
    "consumer": {
        "enable.auto.commit": "false",
        "enable.auto.offset.store": "false",
        "enable.partition.eof": "true",
        "isolation.level": "read_committed",
        "group.protocol": "classic",
        "partition.assignment.strategy": "range",
        **dict.fromkeys(("auto.offset.reset", "group.id", "client.rack")),
    },
    "producer": {
        "enable.idempotence": "true",
        "acks": "all",
        # A broker that does not know the producer yet takes any sequence number. If it refuses one
        # batch and takes the next, librdkafka reports both as written.
        "max.in.flight": "1",
        "partitioner": "murmur2_random",
        "allow.auto.create.topics": "false",
        **dict.fromkeys(("transactional.id", "delivery.report.only.error")),
    },
}
_ALIASES = {
    "auto.commit.enable": "enable.auto.commit",
    "compression.codec": "compression.type",
    "max.in.flight.requests.per.connection": "max.in.flight",
    "metadata.broker.list": "bootstrap.servers",
    "queue.buffering.max.ms": "linger.ms",
    "request.required.acks": "acks",
}
_SAME_VALUES = {"-1": "all", "1": "true", "t": "true", "0": "false", "f": "false"}
_FINAL_CODES = frozenset(
    getattr(Code, name)
    for name in [
        "_AUTHENTICATION",
        "SASL_AUTHENTICATION_FAILED",
        "TOPIC_AUTHORIZATION_FAILED",
        "GROUP_AUTHORIZATION_FAILED",
        "CLUSTER_AUTHORIZATION_FAILED",
        "TRANSACTIONAL_ID_AUTHORIZATION_FAILED",
        "MSG_SIZE_TOO_LARGE",
        "RECORD_LIST_TOO_LARGE",
        "INVALID_RECORD",
        "INVALID_TIMESTAMP",
        "TOPIC_EXCEPTION",
        "POLICY_VIOLATION",
        "INVALID_CONFIG",
        "INVALID_REPLICATION_FACTOR",
        "INVALID_PARTITIONS",
        "INVALID_TRANSACTION_TIMEOUT",
        "INVALID_SESSION_TIMEOUT",
        "INCONSISTENT_GROUP_PROTOCOL",
        "UNSUPPORTED_VERSION",
        "_UNSUPPORTED_FEATURE",
        "_UNKNOWN_TOPIC",
        "_BAD_COMPRESSION",
        "_NOT_IMPLEMENTED",
        "_BAD_MSG",
        "OFFSET_METADATA_TOO_LARGE",
    ]
)
_REMEDIES = {
    Code.TOPIC_AUTHORIZATION_FAILED: "Check this user's ACLs. In a transaction, one forbidden "
    "topic fails the writes to all",
    Code.GROUP_AUTHORIZATION_FAILED: "Allow this user to read the groups that start with the "
    "application's id, or for a bridge with nakadipy-",
    Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: "Allow this user to write the transactional ids "
    "that start with the application's id, or for a bridge with nakadipy-",
}


class Clients:
    """Makes librdkafka's clients from one set of settings, and reports on their errors.

    Every text that it passes on has the settings' secrets masked.

    Attributes:
        refusal: The last failure of any of its clients to log in or to set up TLS.
        offsets_timeout: How long its writers let a commit run until its offsets must be taken.
        acknowledgement_timeout: How long they wait for acknowledgements that have stopped coming.
            By then Kafka has replaced a broker that is gone.
        throttling: Whether its producers are held to a quota.

    Raises:
        SettingsError: A setting would change a property that a guarantee rests on.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.refusal: str | None = None
        self.offsets_timeout = AdaptiveTimeout(least_secs=3.0, first_secs=10.0)
        self.acknowledgement_timeout = AdaptiveTimeout(least_secs=14.0, first_secs=14.0)
        self.throttling = Throttling()
        self._complaint: tuple[str, float] | None = None
        secrets = (secret for scope in SCOPES for secret in getattr(settings, scope).secrets)
        self._secrets = [secret for secret in secrets if len(secret) > 2]
        self._throttle = LogThrottle(_REPEAT_SECS)
        if problems := [*_overrides(settings), *_topic_problems(settings.kafka_topic)]:
            raise SettingsError(problems)

    @property
    def last_complaint(self) -> str | None:
        """The last error that any of its clients reported in the background, if that is recent."""
        if self._complaint is None:
            return None
        text, made_at = self._complaint
        return text if time.monotonic() - made_at < _COMPLAINT_SECS else None

    def create(
        self,
        kind: Callable[[dict[str, Any]], T],
        role: Role,
        own: Mapping[str, Any],
        defaults: Mapping[str, str] | None = None,
        on_error: Callable[[int], object] | None = None,
    ) -> T:
        """Make a client by calling `kind` with its properties.

        Args:
            own: Properties of this one client, which outrank the user's settings.
            defaults: Properties that the user's settings outrank.
            on_error: Gets the code of each error that this client reports in the background.

        Raises:
            SettingsError: librdkafka refuses a property.
            KafkaError: The user's `oauth_cb` has given no token.
        """

        def note_error(error: Any) -> None:
            if on_error is not None:
                on_error(error.code())
            self._on_error(error)

        fixed = {name: value for name, value in _FIXED[role].items() if value is not None}
        config: dict[str, Any] = {
            "bootstrap.servers": self.settings.kafka_bootstrap_servers,
            "reconnect.backoff.max.ms": "2000",
            # A host that is cut off refuses nothing, and librdkafka would wait 30 s for it.
            "socket.connection.setup.timeout.ms": str(_CONNECT_MS),
            **_DEFAULTS[role],
            **(defaults or {}),
            **self.chosen(role),
            **fixed,
            **own,
            "logger": self,
            "error_cb": note_error,
        }
        if role == "consumer" and config.keys().isdisjoint(_FETCH_SIZES):
            config["fetch.max.bytes"] = str(_MOST_FETCHED_BYTES)
        if role == "producer":
            config["throttle_cb"] = self.throttling.note
        _refuse_broken_text(config)
        config |= {name: it.function for name, it in config.items() if isinstance(it, Callback)}
        if "oauth_cb" in config:
            config["oauth_cb"] = self._token_source(config["oauth_cb"])
        try:
            return kind(config)
        except (confluent_kafka.KafkaException, TypeError, ValueError) as error:
            cause = error.args[0]
        reason = self.describe(cause)
        if isinstance(cause, Code) and cause.code() == Code.SASL_AUTHENTICATION_FAILED:
            raise KafkaError(f"cannot log in to Kafka, because oauth_cb gave no token: {reason}")
        raise SettingsError(
            [f"librdkafka refuses the {role}'s NAKADION_KAFKA_* settings: {reason}"]
        )

    def chosen(self, role: Role) -> dict[str, str]:
        """The properties that the user has set for this kind of client."""
        narrow = {} if role == "admin" else getattr(self.settings, f"kafka_{role}")
        pairs = (*self.settings.kafka.items(), *narrow.items())
        return {_canonical_name(name): value for name, value in pairs}

    @property
    def connect_secs(self) -> float:
        """How long an admin client may take to connect and log in, if nothing refuses it."""
        given_ms = self.settings.kafka.get("socket.connection.setup.timeout.ms", "")
        return (int(given_ms) if given_ms.isdecimal() else _CONNECT_MS) / 1000

    def check_producer(self) -> None:
        """Refuse bad producer settings now, for a service that makes its producers later."""
        self.create(confluent_kafka.Producer, "producer", {"bootstrap.servers": "", "log_level": 0})

    def raise_if_refused(self) -> None:
        """Raise `KafkaError` if a login has failed. At the start, that is not worth waiting out."""
        if self.refusal:
            raise KafkaError(
                f"Kafka refused the connection: {self.refusal}. Check "
                "NAKADION_KAFKA_SECURITY_PROTOCOL and the SASL_ and SSL_ settings"
            ) from None

    def unreachable(self, error: KafkaUnavailableError) -> KafkaUnavailableError:
        """The error with which a command ends, since a command does not wait for Kafka."""
        cause = self.refusal or self.last_complaint or error
        return KafkaUnavailableError(
            f"cannot reach Kafka at {self.settings.kafka_bootstrap_servers}: {cause}"
        )

    def explained(self, trouble: object) -> str:
        """Describe `trouble` together with the last complaint, which often names its cause."""
        cause = self.last_complaint
        return f"{trouble} (the client's last complaint: {cause})" if cause else str(trouble)

    def failure(self, action: str, error: Any) -> KafkaError:
        """Our error for one of librdkafka's. Its class says whether to try again."""
        if is_final(error):
            return KafkaError(f"cannot {action}: {self.describe(error)}")
        return KafkaUnavailableError(f"cannot {action}: {self.describe(error)}")

    def describe(self, error: object) -> str:
        """The text of an error, without secrets, and with its remedy if one is known."""
        text = error.str() if isinstance(error, Code) else str(error)
        text = without_secrets(text, self._secrets)
        remedy = _REMEDIES.get(error.code()) if isinstance(error, Code) else None
        return f"{printable(text, 500).rstrip('.')}. {remedy}" if remedy else printable(text, 500)

    def warn(self, kind: str, text: object) -> None:
        """Log a complaint, throttled by `kind`: librdkafka repeats it for every try and client."""
        if "fenced by a newer instance" in self.describe(text):
            return  # the writer that is fenced raises it, and its owner logs what follows
        if self._throttle.due(kind):
            get_logger().warning("Kafka's client reports", detail=self.describe(text))

    def log(self, level: int, form: str, facility: str, client: str, text: str) -> None:
        """Take a line of librdkafka's log. confluent_kafka calls this as it would a logger's."""
        if level == logging.DEBUG:
            get_logger().debug(self.describe(text), facility=facility)
        elif level >= logging.WARNING and facility not in ("CONFWARN", "FAIL"):
            self.warn(facility, text)

    def _token_source(self, choice: object) -> Callable[[str | None], object]:
        """The user's `oauth_cb`, with its errors logged, because confluent_kafka drops them."""
        function = resolved(choice, "KAFKA_OAUTH__CB")
        if not callable(function):
            raise SettingsError(["NAKADION_KAFKA_OAUTH__CB must name a function"])

        def fetch_token(config: str | None) -> object:
            try:
                return function(config)
            except Exception as error:
                self.warn("oauth_cb", f"oauth_cb failed: {error!r}")
                raise

        return fetch_token

    def _on_error(self, error: Any) -> None:
        text = self.describe(error)
        # A healthy broker closes idle connections too. One that is down refuses the next.
        was_only_closed = "Disconnected" in text and "in state UP" in text
        if error.code() != Code._ALL_BROKERS_DOWN and not was_only_closed:
            self._complaint = text, time.monotonic()
        if error.code() in (Code._AUTHENTICATION, Code._SSL):
            self.refusal = self.describe(error)
        self.warn(error.name(), error)


def is_final(error: Any) -> bool:
    """Whether one of librdkafka's errors needs a person to put it right."""
    return error.code() in _FINAL_CODES


def unmasked(call: Callable[..., T], *arguments: object) -> T:
    """Make a call that runs a client's callbacks, and raise the first error that it meets.

    confluent_kafka goes on to further callbacks after it has set an error, such as a fencing.
    Python fails those with a `SystemError`, whose cause is the error that matters. That error can
    also come without its `KafkaException`, and not even `except BaseException` would catch it.
    """
    try:
        return call(*arguments)
    except (SystemError, Code) as error:  # type: ignore[misc]
        first: BaseException | None = error
        while isinstance(first, SystemError):
            first = first.__cause__
        if first is None:
            raise
    try:
        raise confluent_kafka.KafkaException(first) if isinstance(first, Code) else first
    finally:
        del first  # a cycle through this frame would keep the client alive


def _refuse_broken_text(config: Mapping[str, object]) -> None:
    """Refuse text that is not UTF-8, which would crash confluent_kafka.

    Such text comes from a variable or an argument in another encoding.
    """
    for name, value in config.items():
        try:
            f"{name}{value}".encode()
        except UnicodeError:
            raise SettingsError(
                [f"Kafka's {name!a} is not UTF-8 text; check the encoding that it was saved in"]
            ) from None


def _canonical_name(name: str) -> str:
    """The name by which this file knows a property.

    Some properties have two names, and librdkafka also takes a topic's with the prefix `topic.`.
    """
    bare = name.removeprefix("topic.")
    bare = _ALIASES.get(bare, bare)
    is_ours = any(bare in _FIXED[role] or bare in _DEFAULTS[role] for role in _FIXED)
    return bare if is_ours else name


def _topic_problems(config: Mapping[str, str]) -> list[str]:
    """What is wrong with the replication factor. The broker checks all other topic settings."""
    replicas = config.get("replication.factor", "-1")
    if replicas == "-1" or (replicas.isdecimal() and 0 < int(replicas) < 2**15):
        return []
    return ["NAKADION_KAFKA_TOPIC_REPLICATION_FACTOR must be a whole number, 1 or more"]


def _overrides(settings: KafkaSettings) -> list[str]:
    """A complaint for each of the user's settings that would change a fixed property."""
    fixed = {name: value for role in _FIXED.values() for name, value in role.items()}
    return [
        f"NAKADION_{scope.upper()}_{name.replace('.', '_').upper()} cannot be changed, "
        f"because a guarantee rests on {usual}; leave it out"
        for scope in ("kafka", "kafka_consumer", "kafka_producer")
        for name, value in getattr(settings, scope).items()
        if (usual := _canonical_name(name)) in fixed
        and fixed[usual] not in (value, _SAME_VALUES.get(value.lower(), value.lower()))
    ]
