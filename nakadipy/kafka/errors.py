"""Kafka's failures, by the recovery that they call for."""

from nakadipy.errors import NakadiError


class KafkaError(NakadiError):
    """Another try would not help, unless it is one of the two kinds below."""


class KafkaUnavailableError(KafkaError):
    """Ask again later."""


class TransactionLostError(KafkaError):
    """What was done since the last commit is void, or of unknown fate. Start again from Kafka."""


class TopicError(KafkaError):
    """A topic is missing, or is not as it must be."""
