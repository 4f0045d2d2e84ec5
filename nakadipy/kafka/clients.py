"""Configures librdkafka's clients, and reads their complaints."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import confluent_kafka
import structlog
from confluent_kafka import KafkaError as Code

from nakadipy.errors import SettingsError
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError
from nakadipy.settings.kafka import SCOPES, KafkaSettings
from nakadipy.text import printable

T = TypeVar("T")
Role = Literal["admin", "consumer", "producer"]

_REPEAT_SECS = 30
_DEFAULTS: dict[Role, dict[str, str]] = {
    "admin": {},
    "consumer": {
        "session.timeout.ms": "20000",
        "heartbeat.interval.ms": "500",
        "fetch.wait.max.ms": "50",
        "fetch.queue.backoff.ms": "10",
        "fetch.error.backoff.ms": "100",
        "queued.max.messages.kbytes": "32768",
    },
    "producer": {
        "compression.type": "lz4",
        "linger.ms": "20",
        "queue.buffering.max.kbytes": "65536",
    },
}
# The guarantees rest on these. None stands for one that is set for each client, or must stay unset.
_FIXED: dict[Role, dict[str, str | None]] = {
    "admin": {"client.id": None, "allow.auto.create.topics": "false"},
    "consumer": {
        "enable.auto.commit": "false",
        "enable.auto.offset.store": "false",
        "enable.partition.eof": "true",
        "isolation.level": "read_committed",
        "group.protocol": "classic",
        "partition.assignment.strategy": "range",
        **dict.fromkeys(("auto.offset.reset", "group.id", "client.rack", "auto.commit.enable")),
    },
    "producer": {
        "enable.idempotence": "true",
        "acks": "all",
        "partitioner": "murmur2_random",
        **dict.fromkeys(
            ("transactional.id", "request.required.acks", "delivery.report.only.error")
        ),
    },
}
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
    ]
)


class Clients:
    """Makes clients with one set of settings. `refusal` is the last failure to log in."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self.refusal: str | None = None
        self.last_complaint: str | None = None
        self._secrets = [
            s for scope in SCOPES for s in getattr(settings, scope).secrets if len(s) > 2
        ]
        self._logged_at: dict[str, float] = {}
        if problems := _overrides(settings):
            raise SettingsError(problems)

    def create(self, kind: Callable[[dict[str, Any]], T], role: Role, own: Mapping[str, Any]) -> T:
        narrow = {} if role == "admin" else getattr(self.settings, f"kafka_{role}")
        fixed = {name: value for name, value in _FIXED[role].items() if value is not None}
        config: dict[str, Any] = {
            "bootstrap.servers": self.settings.kafka_bootstrap_servers,
            "reconnect.backoff.max.ms": "2000",
            **_DEFAULTS[role],
            **self.settings.kafka,
            **narrow,
            **fixed,
            **own,
            "logger": self,
            "error_cb": self._on_error,
        }
        try:
            return kind(config)
        except (confluent_kafka.KafkaException, TypeError, ValueError) as error:
            reason = self.describe(error.args[0])
        raise SettingsError(
            [f"librdkafka refuses the {role}'s NAKADION_KAFKA_* settings: {reason}"]
        )

    def failure(self, action: str, error: Any) -> KafkaError:
        if is_final(error):
            return KafkaError(f"cannot {action}: {self.describe(error)}")
        return KafkaUnavailableError(f"cannot {action}: {self.describe(error)}")

    def describe(self, error: object) -> str:
        text = error.str() if isinstance(error, Code) else str(error)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return printable(text, 500)

    def warn(self, kind: str, text: object) -> None:
        """librdkafka repeats itself for every try and every client."""
        if time.monotonic() - self._logged_at.get(kind, -_REPEAT_SECS) >= _REPEAT_SECS:
            self._logged_at[kind] = time.monotonic()
            structlog.get_logger("nakadipy").warning(
                "Kafka's client reports", detail=self.describe(text)
            )

    def log(self, level: int, form: str, facility: str, client: str, text: str) -> None:
        """How confluent_kafka hands over librdkafka's log."""
        if level == logging.DEBUG:
            structlog.get_logger("nakadipy").debug(self.describe(text), facility=facility)
        elif level >= logging.WARNING and facility not in ("CONFWARN", "FAIL"):
            self.warn(facility, text)

    def _on_error(self, error: Any) -> None:
        if error.code() != Code._ALL_BROKERS_DOWN:
            self.last_complaint = self.describe(error)
        if error.code() in (Code._AUTHENTICATION, Code._SSL):
            self.refusal = self.describe(error)
        self.warn(error.name(), error)


def is_final(error: Any) -> bool:
    """Only a person can put it right."""
    return error.code() in _FINAL_CODES


def _overrides(settings: KafkaSettings) -> list[str]:
    fixed = {name: value for role in _FIXED.values() for name, value in role.items()}
    return [
        f"NAKADION_{scope.upper()}_{re.sub(r'[.]', '_', name).upper()} cannot be changed, "
        f"because a guarantee rests on {name}; leave it out"
        for scope in ("kafka", "kafka_consumer", "kafka_producer")
        for name, value in getattr(settings, scope).items()
        if name in fixed and value != fixed[name]
    ]
