"""`nakadipy event-types`."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from nakadipy.cli.consent import Consent, Plan
from nakadipy.cli.offsets import events_held
from nakadipy.cli.output import counted, print_fields, print_json, print_table, say, total
from nakadipy.connector import HttpConnector
from nakadipy.errors import SettingsError
from nakadipy.resources import EventTypeDefinition, PartitionRange

_PARTITION_HEADERS = ("PARTITION", "OLDEST", "NEWEST", ">EVENTS")


def list_all(application: str | None, as_json: bool) -> None:
    with HttpConnector() as connector:
        everything = sorted(connector.event_types.list(), key=lambda item: item.name)
    found = [item for item in everything if application in (None, item.owning_application)]
    if as_json:
        print_json(found)
        return
    rows = [(item.name, item.owning_application, item.category) for item in found]
    print_table(("NAME", "APPLICATION", "CATEGORY"), rows)


def show(name: str, as_json: bool) -> None:
    with HttpConnector() as connector:
        print_fields(asdict(connector.event_types.get(name)), as_json)


def create(definition: EventTypeDefinition, partitions: int, as_json: bool) -> None:
    with HttpConnector() as connector:
        if not (definition.owning_application or connector.settings.owning_application):
            raise SettingsError(["give --application, or set NAKADION_OWNING_APPLICATION"])
        created = connector.event_types.create(definition, partitions=partitions)
        granted = len(connector.event_types.partitions(created.name))
    if granted != partitions:
        say(f"Nakadi gave it {counted(granted, 'partition')}, not {partitions}.", err=True)
    print_fields(asdict(created) | {"partitions": granted}, as_json)


def show_partitions(name: str, as_json: bool) -> None:
    with HttpConnector() as connector:
        items = _described(connector.event_types.partitions(name))
    if as_json:
        print_json(items)
    else:
        print_table(_PARTITION_HEADERS, [list(item.values()) for item in items])


def delete(name: str, consent: Consent) -> None:
    with HttpConnector() as connector:
        items = _described(connector.event_types.partitions(name))
        readers = [item.id for item in connector.subscriptions.list(event_types=name)]
        events = total(item["events"] for item in items)
        summary = [f"This deletes {name} and its {counted(events, 'event')}, for good."]
        if readers:
            summary.append(
                f"It has {counted(len(readers), 'subscription')}, so Nakadi either refuses or "
                f"deletes those too. See: nakadipy subscriptions list --event-type {name}"
            )
        facts = {"name": name, "events": events, "partitions": items, "subscriptions": readers}
        plan = Plan(facts, _PARTITION_HEADERS, [list(item.values()) for item in items], summary)
        consent.carry_out(plan, lambda: connector.event_types.delete(name))


def _described(spans: Sequence[PartitionRange]) -> list[dict[str, Any]]:
    return [asdict(span) | {"events": events_held(span)} for span in spans]
