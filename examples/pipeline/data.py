"""What the pipeline needs before it starts: two event types, and the airlines in a topic."""

import gzip
import json
from pathlib import Path
from uuid import UUID

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from nakadipy import EventTypeDefinition

FLIGHTS = Path(__file__).parents[1] / "data" / "flights-january.jsonl.gz"
AIRLINES = FLIGHTS.with_name("airlines.jsonl")


def flights() -> list[bytes]:
    return gzip.decompress(FLIGHTS.read_bytes()).splitlines()


def later_flights() -> list[bytes]:
    """A made-up February flight for each carrier, since results come only once time moves on."""
    carriers = [json.loads(line)["carrier"] for line in AIRLINES.read_text().splitlines()]
    flight = {"flight": 1, "distance": 0, "dep_delay": 0}
    return [
        json.dumps(
            {
                "metadata": {"eid": str(UUID(int=number)), "occurred_at": "2013-02-10T00:00:00Z"},
                "carrier": carrier,
                **flight,
            }
        ).encode()
        for number, carrier in enumerate(carriers)
    ]


def create_event_types(connector) -> None:
    for name, key in (("flights", "flight"), ("carrier-days", "carrier")):
        definition = EventTypeDefinition(
            name=name, owning_application="pipeline", partition_key_fields=(key,)
        )
        connector.event_types.create(definition, partitions=4)


def load_airlines(address: str, topic: str) -> None:
    where = {"bootstrap.servers": address, "log_level": 0}
    admin = AdminClient(where)
    admin.create_topics([NewTopic(topic, 1, config={"cleanup.policy": "compact"})])[topic].result()
    producer = Producer(where)
    for line in AIRLINES.read_text().splitlines():
        producer.produce(topic, line, json.loads(line)["carrier"])
    if producer.flush(60):
        raise SystemExit("Kafka did not take the airlines")
