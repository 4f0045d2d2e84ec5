"""Checks the settings of the commands on Kafka, so that one run names all that is wrong.

Nothing here connects to a server. Each `note_` function adds what it finds to a `Problems`.
"""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from nakadipy.bridge import NakadiSink, NakadiSource
from nakadipy.cli.finding import NO_SUBSCRIPTION, names_subscription
from nakadipy.cli.problems import Problems
from nakadipy.dead_letters.choosing import SinkLike, choose_sink
from nakadipy.errors import SettingsError
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.extensions import Extensions
from nakadipy.kafka.readers import LogReader
from nakadipy.settings import BridgeSettings, ConnectorSettings, KafkaSettings, Settings
from nakadipy.settings.bridge import ForwardSettings, event_types_by_topic
from nakadipy.settings.kafka import SCOPES, Properties, property_variable
from nakadipy.settings.sources import ENV_FILE_ARGUMENTS
from nakadipy.subscription.subscriber import setting_values


def bridge_settings(given: dict[str, Any], *, reverse: bool) -> BridgeSettings:
    problems = Problems()
    settings = problems.load(BridgeSettings if reverse else ForwardSettings, **given)
    if reverse and not problems.has_refused("bridge_topics", "bridge_topic_prefix", "event_types"):
        with problems.noting():
            event_types_by_topic(settings)
    _note_dead_letters(problems, settings, None)
    note_properties(problems, settings)
    note_extensions(problems, settings)
    problems.raise_if_any()
    return settings


def bridge_replay_settings(subscription_id: str | None) -> KafkaSettings:
    problems = Problems()
    given = {} if subscription_id is None else {"subscription_id": subscription_id}
    nakadi = problems.load(ConnectorSettings, **given)
    is_noted = problems.has_refused("subscription_id", "owning_application", "event_types")
    if not (names_subscription(nakadi) or is_noted):
        problems.add(NO_SUBSCRIPTION)
    settings = problems.load(KafkaSettings)
    note_properties(problems, settings)
    problems.raise_if_any()
    return settings


def note_endpoints(problems: Problems, endpoints: Iterable[object]) -> None:
    for endpoint in endpoints:
        if isinstance(endpoint, NakadiSource | NakadiSink):
            own = endpoint.subscription_id if isinstance(endpoint, NakadiSource) else None
            values = setting_values(endpoint.settings, subscription_id=own)
            names = values.keys() & {*Settings.model_fields, *ENV_FILE_ARGUMENTS}
            given = {name: values[name] for name in names}
            settings = problems.load(Settings, **given | {"metrics_port": None})
            _note_dead_letters(problems, settings, endpoint.dead_letter_sink)


def note_extensions(problems: Problems, settings: KafkaSettings) -> None:
    """Note the faults of the interceptors and the partitioner. Call this after all other checks.

    Checking creates the user's interceptors. A start that goes ahead would create them again, so
    they are checked here only if there is another problem already.
    """
    if problems:
        for without in ({"interceptors": ()}, {"partitioner": None}):
            with problems.noting():
                Extensions(settings.model_copy(update=without))


def note_properties(problems: Problems, settings: KafkaSettings) -> None:
    """Note every Kafka property that librdkafka refuses.

    It names only one at a time, so it is asked again without that one, until it names none.
    """
    offline = settings.model_copy(update={"kafka_bootstrap_servers": ""})
    while refusals := _refusals(offline):
        problems.add(*refusals)
        rest = {
            scope: _without_refused(scope, getattr(offline, scope), refusals) for scope in SCOPES
        }
        if all(rest[scope] == getattr(offline, scope) for scope in SCOPES):
            return
        offline = offline.model_copy(update=rest)


def _refusals(offline: KafkaSettings) -> Sequence[str]:
    try:
        clients = Clients(offline)
        clients.check_producer()
        LogReader(clients, "nakadipy-preflight").close()
    except SettingsError as error:
        return error.problems
    return ()


def _without_refused(scope: str, properties: Properties, refusals: Sequence[str]) -> Properties:
    text = "\n".join(refusals)
    return Properties(
        {
            name: value
            for name, value in properties.items()
            if f'"{name}"' not in text and f"{property_variable(scope, name)} " not in text
        }
    )


def _note_dead_letters(problems: Problems, settings: Settings, sink: SinkLike | None) -> None:
    if settings.dead_letter_event_type or problems.has_refused(
        "on_error", "dead_letter_event_type"
    ):
        return
    with problems.noting():
        choose_sink(settings, sink, None, operator.call)
