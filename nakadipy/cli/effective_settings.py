"""The settings that are in effect, and where each one came from, for `nakadipy check` to show."""

from collections.abc import Iterator, Sequence

import msgspec
from pydantic import SecretStr

from nakadipy.cli.problems import Problems
from nakadipy.settings import KafkaSettings, Settings, SettingsGroup, StreamsAppSettings
from nakadipy.settings.kafka import Properties, property_variable
from nakadipy.settings.monitoring import MonitoringSettings
from nakadipy.settings.sources import OTHER_SPELLINGS, PREFIX, Variable
from nakadipy.support.text import without_credentials


class EffectiveSetting(msgspec.Struct):
    """A setting's variable name, its value with secrets masked, and where that value came from."""

    name: str
    value: object
    origin: str


def load_groups(
    given: str | None, variables: Sequence[Variable]
) -> tuple[Settings | None, KafkaSettings | None]:
    """Load the settings for Nakadi and for Kafka. A group that is not in use is None."""
    values = {OTHER_SPELLINGS.get(item.setting, item.setting): item.value for item in variables}
    present = {name for name, value in values.items() if value}
    uses_kafka = any(name.startswith("kafka_") for name in present)
    # A stream application may have nothing to do with Nakadi.
    nakadi_names = Settings.model_fields.keys() - MonitoringSettings.model_fields.keys()
    uses_nakadi = not uses_kafka or given is not None or bool(present & nakadi_names)
    problems, named = Problems(), {} if given is None else {"subscription_id": given}
    nakadi = problems.load(Settings, **named) if uses_nakadi else None
    kafka = problems.load(KafkaSettings) if uses_kafka else None
    if uses_kafka and "application_id" in present:
        problems.load(StreamsAppSettings)  # only for its faults
    problems.raise_if_any()
    return nakadi, kafka


def effective_settings(
    settings: SettingsGroup, given: str | None, variables: Sequence[Variable]
) -> Iterator[EffectiveSetting]:
    """Yield every setting of a group. `given` is the value of `--subscription`."""
    for name, value in settings:
        if isinstance(value, Properties):
            yield from _properties(name, value, variables)
            continue
        # A variable that another one has silenced leaves its setting unset.
        origin = "default" if value in (None, ()) else _origin(name, variables)
        if name == "subscription_id" and given:
            origin = "--subscription"
        yield EffectiveSetting(PREFIX + name.upper(), _masked(value), origin)


def _properties(
    scope: str, properties: Properties, variables: Sequence[Variable]
) -> Iterator[EffectiveSetting]:
    for name, value in properties.items():
        variable = property_variable(scope, name)
        origin = _origin(variable.removeprefix(PREFIX).lower(), variables)
        yield EffectiveSetting(variable, "***" if value in properties.secrets else value, origin)


def _origin(name: str, variables: Sequence[Variable]) -> str:
    own = [item for item in variables if OTHER_SPELLINGS.get(item.setting, item.setting) == name]
    strongest = [item for item in own if not item.in_env_file] or own
    if not any(item.value for item in strongest):
        return "default"
    return ".env" if strongest[0].in_env_file else "environment"


def _masked(value: object) -> object:
    if isinstance(value, SecretStr):
        return "***"
    if isinstance(value, tuple | list):
        return [_masked(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    text = without_credentials(str(value))
    return f"{text.partition('?')[0]}?***" if "://" in text and "?" in text else text
