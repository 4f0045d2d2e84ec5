"""The settings of Kafka's clients, and those of a stream application."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, field_validator

from nakadipy.settings.base import ContradictionError, SettingsGroup
from nakadipy.settings.fields import AnyPath, comma_separated, described, lower_case
from nakadipy.settings.monitoring import MonitoringSettings
from nakadipy.settings.sources import PREFIX, Sources, Variable
from nakadipy.support.field_types import Takes, default

# The settings that hold properties. `kafka` is last, because it is a prefix of the others.
SCOPES = ("kafka_consumer", "kafka_producer", "kafka_topic", "kafka")
_REGISTRY = "schema_registry"
_URL = r"https?://[^\s,@?#]+"
_TRANSACTION_TIMEOUT_MS = 30_000
_HARMLESS = re.compile(
    r"(?!sasl|ssl).*\.(ms|bytes|kbytes|messages|size|type|codec|factor|replicas|policy|family)"
    r"|security\.protocol|sasl\.mechanisms?|ssl\.\w+\.location|client\.\w+|debug"
    r"|oauth_cb|enable\.[\w.]+|(request\.required\.)?acks|retries|isolation\.level|log_level"
)
# Properties of librdkafka's clients whose variables look like those of `kafka_topic`.
_NOT_A_TOPICS = ("kafka_topic_metadata_", "kafka_topic_blacklist")


class Callback(str):
    """A property whose value is a function. As text it is the function's name.

    It is a `str`, so that it survives every copy of the properties.
    """

    __slots__ = ("function",)
    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        """The property that stands for this function."""
        callback = cls(f"<{getattr(function, '__qualname__', type(function).__qualname__)}>")
        callback.function = function
        return callback


class Properties(Mapping[str, str]):
    """The properties of a librdkafka client or of a topic, with their values as text.

    The `repr` masks every value whose property is not known to be harmless.
    """

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = {name: _as_text(value) for name, value in values.items()}

    def __getitem__(self, name: str) -> str:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(
            {name: value if _HARMLESS.fullmatch(name) else "***" for name, value in self.items()}
        )

    @property
    def secrets(self) -> list[str]:
        """The values that must never be shown."""
        return [value for name, value in self.items() if not _HARMLESS.fullmatch(name)]


def _as_text(value: object) -> str:
    if isinstance(value, Callback):
        return value
    if callable(value):
        return Callback.of(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def _require_properties(value: object) -> Properties:
    if not isinstance(value, Properties):
        raise ValueError("not properties")
    return value


_Properties = Annotated[
    Properties, PlainValidator(_require_properties), Field(description="a dict of properties")
]
Scope = Takes[_Properties, Mapping[str, object]]


class KafkaSettings(SettingsGroup):
    """The settings of Kafka's clients, which bridges and stream applications share.

    Any `NAKADION_KAFKA_*` variable that is not a setting is passed on as a property, in lower case,
    with a dot for `_` and `_` for `__`. So `NAKADION_KAFKA_SASL_USERNAME` becomes `sasl.username`
    in `kafka`. A dict given in code is laid over those variables. The group takes its values and
    raises `SettingsError` as `nakadipy.Settings` does.

    Example:
        from nakadipy import KafkaSettings

        settings = KafkaSettings(kafka_bootstrap_servers="kafka:9092", kafka={"linger.ms": 20})
        print(settings.kafka["linger.ms"])
    """

    # It is required, but a type checker must not demand it of those who rely on the variable.
    kafka_bootstrap_servers: str = described(
        ..., "brokers as host:port, separated by commas", pattern=r"^[\w.\[\]:/%, -]+$"
    )
    """The brokers to connect to first, as `host:port`, separated by commas. It is required."""
    kafka: Scope = default(Properties({}))
    """Properties for every librdkafka client, such as logins. None by default.

    A property on which a guarantee rests, such as `acks`, cannot be changed. `oauth_cb` takes a
    function, or its name as `MODULE:FUNCTION`.
    """
    kafka_consumer: Scope = default(Properties({}))
    """Properties for consumers only, which win over `kafka`. None by default."""
    kafka_producer: Scope = default(Properties({}))
    """Properties for producers only, which win over `kafka`. None by default."""
    kafka_topic: Scope = default(Properties({}))
    """Properties for topics that are created, `replication.factor` included. None by default."""
    processing_guarantee: Annotated[
        Literal["exactly_once", "at_least_once"], BeforeValidator(lower_case)
    ] = Field(default="exactly_once", description="exactly_once or at_least_once")
    """The guarantee: `exactly_once`, which is the default, or `at_least_once`.

    `exactly_once` writes in Kafka transactions. With `at_least_once`, a failure can repeat output.
    """
    commit_interval_ms: int | None = Field(
        default=None, ge=1, le=3_600_000, description="milliseconds, 1 or more"
    )
    """The milliseconds between two commits, which make work visible to readers and queries.

    By default it is 100, and 500 while there is a backlog. With `exactly_once` it must be shorter
    than the producer's `transaction.timeout.ms`, which is 30000.
    """
    partitioner: Any = Field(default=None, description="MODULE:FUNCTION")
    """A function of `(topic, key, partitions)` that picks a keyed record's partition.

    The variable names it as `MODULE:FUNCTION`. By default keys go where a Java producer puts them.
    """
    interceptors: Takes[
        Annotated[tuple[Any, ...], BeforeValidator(comma_separated)], str | Iterable[object]
    ] = described((), "MODULE:CLASS, separated by commas")
    """Objects with `on_produce`, `on_acknowledge` or `on_consume` methods. None by default.

    The variable names their classes as `MODULE:CLASS`, separated by commas.
    """

    @classmethod
    def _sources(cls, arguments: Mapping[str, Any]) -> Sources:
        sources = super()._sources(arguments)
        for scope, found in _properties_in(sources.variables).items():
            given = sources.in_code.get(scope, {})
            if isinstance(given, Mapping):
                sources.assembled[scope] = Properties({**found, **given})
        return sources

    @property
    def is_exactly_once(self) -> bool:
        """Whether `processing_guarantee` is `exactly_once`."""
        return self.processing_guarantee == "exactly_once"

    def transaction_timeout_ms(self, default: str | None = None) -> str:
        """The producer's `transaction.timeout.ms` as text: as set, else `default`, else 30000."""
        given = {**self.kafka, **self.kafka_producer}
        return given.get("transaction.timeout.ms", default or str(_TRANSACTION_TIMEOUT_MS))

    def commit_interval_secs(self, *, is_behind: bool = False) -> float:
        """The commit interval in force, in seconds.

        The default is longer when `is_behind`, because with a backlog fewer commits gain more than
        prompt ones.
        """
        return (self.commit_interval_ms or (500 if is_behind else 100)) / 1000

    def _cautions(self) -> Iterator[str]:
        yield from super()._cautions()
        timeout, interval_ms = self.transaction_timeout_ms(), self.commit_interval_ms or 0
        if self.is_exactly_once and timeout.isdecimal() and interval_ms >= int(timeout):
            yield (
                f"transactions time out after {timeout} ms, before their commit is due; lower "
                "NAKADION_COMMIT_INTERVAL_MS, or raise NAKADION_KAFKA_TRANSACTION_TIMEOUT_MS"
            )


class StreamsAppSettings(KafkaSettings, MonitoringSettings):
    """Every setting of a `StreamsApp`: those of `KafkaSettings`, of monitoring, and its own.

    It takes its values and raises `SettingsError` as `nakadipy.Settings` does.

    Example:
        from nakadipy.streams import StreamsAppSettings

        settings = StreamsAppSettings(kafka_bootstrap_servers="kafka:9092", standby_replicas=1)
        print(settings.state_dir)
    """

    application_id: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9._-]{1,249}$",
        description="a name of ASCII letters, digits, '.', '_' and '-'",
    )
    """The application's name for `nakadipy streams run` and `reset`. Unset by default.

    Instances with the same name share the work. In code, `StreamsApp` takes it as an argument.
    """
    state_dir: Takes[Path, AnyPath] = described(Path("nakadipy-state"), "the path of a folder")
    """The folder for the stores, by default `nakadipy-state`. Each instance needs its own."""
    state_memory_bytes: int = Field(
        default=128_000_000, ge=8_000_000, le=2**40, description="bytes, 8000000 or more"
    )
    """The memory that all of an instance's RocksDB stores share. 128 MB by default."""
    on_state_mismatch: Annotated[Literal["stop", "continue"], BeforeValidator(lower_case)] = Field(
        default="stop", description="stop or continue"
    )
    """What to do if a store's changelog was deleted, or its input's offsets have expired.

    The default, `stop`, ends the application. `continue` goes on with state that may be incomplete.
    """
    standby_replicas: int = Field(default=0, ge=0, le=3, description="0 to 3")
    """How many failed instances to be ready for, from 0, which is the default, to 3.

    The instance keeps copies of the stores that it would take over if that many others failed.
    """
    static_membership: bool = Field(default=False, description="true or false")
    """Whether an instance keeps its place in the group while it restarts. False by default.

    If it is back with the same state folder and host name within `session.timeout.ms`, it gets its
    tasks again at once, and the others do not pause. If not, its tasks wait that long, even after
    an orderly stop.
    """
    advertised_host: str | None = Field(
        default=None, pattern=r"^[A-Za-z0-9_.:-]{1,253}$", description="a host's name or address"
    )
    """The host at which other instances reach this one's own query server. Unset by default."""
    advertised_port: int | None = Field(
        default=None, ge=1, le=65535, validate_default=True, description="a port number"
    )
    """The port that goes with `advertised_host`. Set both or neither; unset by default."""
    schema_registry_url: str | None = Field(
        default=None,
        pattern=rf"^{_URL}(, ?{_URL})*$",
        description="http or https URLs, separated by commas. A login goes into "
        "NAKADION_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO",
    )
    """The Schema Registry of the `Avro`, `Protobuf` and `JsonSchema` serdes. Unset by default."""
    schema_registry: Scope = default(Properties({}))
    """Properties for confluent-kafka's Schema Registry client, such as a login. None by default.

    Any other `NAKADION_SCHEMA_REGISTRY_*` variable becomes one, in lower case and with a dot for
    `_`. A dict given in code is laid over those variables.
    """

    @classmethod
    def _sources(cls, arguments: Mapping[str, Any]) -> Sources:
        sources = super()._sources(arguments)
        found = {
            variable.setting.removeprefix(f"{_REGISTRY}_").replace("_", "."): variable.value
            for variable in sources.variables
            if variable.setting.startswith(f"{_REGISTRY}_")
        }
        if isinstance(given := sources.in_code.get(_REGISTRY, {}), Mapping):
            chosen = {name: value for name, value in found.items() if value and name != "url"}
            sources.assembled[_REGISTRY] = Properties({**chosen, **given})
        return sources

    @field_validator("advertised_port")
    @classmethod
    def _with_its_host(cls, port: int | None, info: ValidationInfo) -> int | None:
        if (port is None) != (info.data.get("advertised_host", port) is None):
            raise ContradictionError("set both NAKADION_ADVERTISED_HOST and _PORT, or neither")
        return port


def property_variable(scope: str, name: str) -> str:
    """The name of the variable that sets a property in one of the `SCOPES`."""
    return f"{PREFIX}{scope}_{name.replace('_', '__').replace('.', '_')}".upper()


def _properties_in(variables: Iterable[Variable]) -> dict[str, dict[str, str]]:
    """The properties of each scope. Later variables win, and an empty one unsets its property."""
    found: dict[str, dict[str, str]] = {scope: {} for scope in SCOPES}
    for variable in variables:
        scope = next((s for s in SCOPES if variable.setting.startswith(f"{s}_")), None)
        if scope is None or variable.setting in ("kafka_bootstrap_servers", *SCOPES):
            continue
        if variable.setting.startswith(_NOT_A_TOPICS):
            scope = "kafka"
        # Two underscores stand for one, which a few names have, such as log_level.
        name = variable.setting.removeprefix(f"{scope}_").replace("_", ".").replace("..", "_")
        found[scope][name] = variable.value
    return {scope: {n: v for n, v in values.items() if v} for scope, values in found.items()}
