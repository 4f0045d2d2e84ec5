"""The topics that a bridge makes, on brokers of other versions and with other rules."""

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from nakadipy.kafka.timestamp_limits import in_force

BEFORE, AFTER, BOTH = (f"message.timestamp.{it}.max.ms" for it in ("before", "after", "difference"))
NO_LIMIT = str(2**63 - 1)
MIB = 1024 * 1024


@pytest.fixture
def policy(monkeypatch):
    """Stands in for another broker: a rule may refuse a new topic's settings, or change them."""
    create_topics = AdminClient.create_topics

    def install(rule):
        def create(client, topics, **options):
            (topic,) = topics
            if (refusal := rule(topic.config)) is None:
                return create_topics(client, topics, **options)
            _, futures = AdminClient._make_futures([topic.topic], None, lambda *_: None)
            futures[topic.topic].set_exception(KafkaException(refusal))
            return futures

        monkeypatch.setattr(AdminClient, "create_topics", create)

    return install


def test_the_cursor_topics_segments_can_be_set_but_its_policy_cannot(site, kafka):
    site.create().number(1)
    site.copy(kafka_topic={"segment.bytes": 64 * MIB, "cleanup.policy": "delete"})
    found = kafka.settings_of(site.cursor_topic, "segment.bytes", "cleanup.policy")
    assert found == [str(64 * MIB), "compact"]


def test_the_cursor_topic_gets_larger_segments_where_small_ones_are_refused(site, kafka, policy):
    refusal = KafkaError(KafkaError.POLICY_VIOLATION, "segments must have 50 MiB")
    policy(lambda config: refusal if int(config.get("segment.bytes", 2**30)) < 50 * MIB else None)
    site.create().number(1)
    site.copy()
    assert site.numbers() == [1]
    assert kafka.settings_of(site.cursor_topic, "segment.bytes") == [str(50 * MIB)]


def test_a_broker_that_has_one_limit_for_timestamps_is_given_that_one(site, policy):
    limits = []

    def as_in_kafka_3_5(config):
        if BEFORE in config:
            return KafkaError(KafkaError.INVALID_CONFIG, f"Unknown topic config name: {BEFORE}")
        if BOTH in config:
            limits.append(int(config.pop(BOTH)))
        return None

    policy(as_in_kafka_3_5)
    site.create().number(1)
    site.copy()
    assert (site.numbers(), limits) == ([1], [2**63 - 2])


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({BOTH: "5"}, ["5", "5"]),
        ({BOTH: "5", BEFORE: NO_LIMIT, AFTER: "7"}, ["5", "7"]),
        ({BEFORE: NO_LIMIT, AFTER: "7"}, [NO_LIMIT, "7"]),
    ],
    ids=["3.5", "3.9", "4"],
)
def test_the_limits_on_timestamps_are_read_as_each_version_applies_them(config, expected):
    assert [in_force(config)[name] for name in (BEFORE, AFTER)] == expected
