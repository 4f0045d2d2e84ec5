"""Kafka's failures, by the recovery that they call for."""

from nakadipy.errors import NakadiError


class KafkaError(NakadiError):
    """Kafka has refused something, and another try would not help.

    Examples are a failed login, a missing ACL and a record that the broker will not take. It also
    reports the failure of a partitioner or an interceptor. It ends the application or bridge,
    whatever the error policy.

    Two subclasses do call for another try, which applications and bridges make by themselves:
    `KafkaUnavailableError` and `TransactionLostError`.
    """


class KafkaUnavailableError(KafkaError):
    """Kafka cannot answer at the moment. The same request may succeed later."""


class TransactionLostError(KafkaError):
    """The work since the last commit is void, or its fate is unknown.

    The caller must drop that work, and resume from what Kafka has committed.
    """


class ProducerStalledError(TransactionLostError):
    """The producer has been given up because it got no answer. Its reader is not in doubt."""


class TopicError(KafkaError):
    """A topic is missing, or has partitions or settings that do not fit its use."""


class SchemaRegistryError(KafkaError):
    """The Schema Registry has refused a schema or the login, or is not the one that is needed.

    That is no fault of a record, so it ends the application whatever the error policy.
    """
