"""The settings of the Kafka side."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, field_validator

from nakadipy.settings.base import ContradictionError, SettingsGroup
from nakadipy.settings.fields import comma_separated, lower_case
from nakadipy.settings.monitoring import MonitoringSettings
from nakadipy.settings.sources import PREFIX, Sources, Variable

# The narrower scopes come first, because their variables also start as the widest's do.
SCOPES = ("kafka_consumer", "kafka_producer", "kafka_topic", "kafka")
_TRANSACTION_TIMEOUT_MS = 30_000
_HARMLESS = re.compile(
    r"(?!sasl|ssl).*\.(ms|bytes|kbytes|messages|size|type|codec|factor|replicas|policy|family)"
    r"|security\.protocol|sasl\.mechanisms?|ssl\.\w+\.location|client\.\w+|debug"
    r"|enable\.[\w.]+|(request\.required\.)?acks|retries|isolation\.level|log_level"
)
# librdkafka's own, although their variables start as those of the topic scope do.
_NOT_A_TOPICS = ("kafka_topic_metadata_", "kafka_topic_blacklist")


class Properties(Mapping[str, str]):
    """librdkafka's or a topic's. Only values that are known to be harmless are ever shown."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in values.items()
        }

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
        return [value for name, value in self.items() if not _HARMLESS.fullmatch(name)]


def _is_properties(value: object) -> Properties:
    if not isinstance(value, Properties):
        raise ValueError("not properties")
    return value


Scope = Annotated[
    Properties, PlainValidator(_is_properties), Field(description="a dict of properties")
]


class KafkaSettings(SettingsGroup):
    """`NAKADION_KAFKA_SASL_USERNAME` is `sasl.username` in `kafka`, and so on for each scope.

    A dict given in code is laid over the variables.
    """

    kafka_bootstrap_servers: str = Field(
        pattern=r"^[\w.\[\]:/%, -]+$", description="brokers as host:port, separated by commas"
    )
    kafka: Scope = Properties({})
    kafka_consumer: Scope = Properties({})
    kafka_producer: Scope = Properties({})
    kafka_topic: Scope = Properties({})
    processing_guarantee: Annotated[
        Literal["exactly_once", "at_least_once"], BeforeValidator(lower_case)
    ] = Field(default="exactly_once", description="exactly_once or at_least_once")
    commit_interval_ms: int | None = Field(
        default=None, ge=1, le=3_600_000, description="milliseconds, 1 or more"
    )
    partitioner: Any = Field(default=None, description="MODULE:FUNCTION")
    interceptors: Annotated[tuple[Any, ...], BeforeValidator(comma_separated)] = Field(
        default=(), description="MODULE:CLASS, separated by commas"
    )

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
        return self.processing_guarantee == "exactly_once"

    def transaction_timeout_ms(self, default: str | None = None) -> str:
        given = {**self.kafka, **self.kafka_producer}
        return given.get("transaction.timeout.ms", default or str(_TRANSACTION_TIMEOUT_MS))

    def commit_interval_secs(self, *, is_behind: bool = False) -> float:
        """Who is behind gains more from fewer commits than from prompt ones."""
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
    """Every setting of a `StreamsApp`."""

    application_id: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9._-]{1,249}$",
        description="a name of ASCII letters, digits, '.', '_' and '-'",
    )
    state_dir: Path = Field(default=Path("nakadipy-state"), description="the path of a folder")
    on_state_mismatch: Annotated[Literal["stop", "continue"], BeforeValidator(lower_case)] = Field(
        default="stop", description="stop or continue"
    )
    standby_replicas: int = Field(default=0, ge=0, le=3, description="0 to 3")
    advertised_host: str | None = Field(
        default=None, pattern=r"^[A-Za-z0-9_.:-]{1,253}$", description="a host's name or address"
    )
    advertised_port: int | None = Field(
        default=None, ge=1, le=65535, validate_default=True, description="a port number"
    )

    @field_validator("advertised_port")
    @classmethod
    def _with_its_host(cls, port: int | None, info: ValidationInfo) -> int | None:
        if (port is None) != (info.data.get("advertised_host", port) is None):
            raise ContradictionError("set both NAKADION_ADVERTISED_HOST and _PORT, or neither")
        return port


def property_variable(scope: str, name: str) -> str:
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
