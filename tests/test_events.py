"""`Metadata` and `DataChange` are read, and published again, with every kind of model."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypedDict

import msgspec
import pydantic
import pytest
from pydantic.alias_generators import to_camel

from nakadipy import (
    AfterBatchAction,
    DataChange,
    EventTypeDefinition,
    HttpConnector,
    Metadata,
    Publisher,
    Settings,
    business_event,
    data_change_event,
)

EID = "00000000-0000-4000-8000-000000000001"
NOON = datetime(2026, 1, 2, 12, tzinfo=UTC)


def models(**fields):
    """A model of each kind, with these fields."""
    config = pydantic.ConfigDict(alias_generator=to_camel, extra="forbid", strict=True)
    required = {name: (shape, ...) for name, shape in fields.items()}
    return [
        dataclass(type("Dataclass", (), {"__annotations__": fields})),
        msgspec.defstruct("Struct", list(fields.items())),
        TypedDict("Typed", fields),
        pydantic.create_model("Model", **required),
        pydantic.create_model("Configured", __config__=config, **required),
    ]


def member(event, name):
    return event[name] if isinstance(event, dict) else getattr(event, name)


@pytest.fixture
def round_trip(nakadi, start):
    """Publishes an event and consumes it as the class, and then does the same with the result."""

    def run(event, category, event_class):
        with HttpConnector(Settings(nakadi_host=nakadi.url)) as connector:
            seen = [event]
            for name in ("first", "second"):
                definition = EventTypeDefinition(
                    name=name, owning_application="shop", category=category
                )
                connector.event_types.create(definition)
                Publisher(name, connector).publish(seen[-1:])
                assert start(
                    lambda events, info: seen.extend(events) or AfterBatchAction.STOP,
                    event_class=event_class,
                    nakadi_host=nakadi.url,
                    subscription_id=nakadi.subscribe(name),
                ).join(20)
        return seen[1:]

    return run


def assert_is_the_same_event(first, second):
    for metadata, name in ((first, "first"), (second, "second")):
        assert isinstance(metadata, Metadata)
        assert (metadata.eid, metadata.occurred_at, metadata.event_type) == (EID, NOON, name)


@pytest.mark.parametrize("model", [dict, *models(id=int)])
def test_a_data_change_has_any_kind_of_entity(round_trip, model):
    event = data_change_event("update", "customer", {"id": 7}, eid=EID, occurred_at=NOON)
    changes = round_trip(event, "data", DataChange if model is dict else DataChange[model])
    assert [(change.data_op, change.data) for change in changes] == [("U", model(id=7))] * 2
    assert_is_the_same_event(*(change.metadata for change in changes))


@pytest.mark.parametrize("model", models(metadata=Metadata, id=int))
def test_metadata_is_a_field_of_any_kind_of_model(round_trip, model):
    events = round_trip(business_event({"id": 7}, eid=EID, occurred_at=NOON), "business", model)
    assert [member(event, "id") for event in events] == [7, 7]
    assert_is_the_same_event(*(member(event, "metadata") for event in events))


def test_a_model_whose_metadata_is_unset_makes_a_business_event():
    event = business_event(models(metadata=Metadata | None)[0](None), eid=EID)
    assert event["metadata"]["eid"] == EID
