"""Stands in for a broker that lags behind the controller, and so does not know a new topic."""

from collections import Counter
from concurrent.futures import Future

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from tests.helpers.refusing import RefusingRelay, frames_of

_METADATA = 3
_JOIN_GROUP = 11


def lag_behind(monkeypatch, answers_look_up, knows=None):
    """Have a lagging broker answer some of each topic's look-ups in the real broker's place.

    Args:
        answers_look_up: Says which, given the look-up's number, which counts from 1.
        knows: The descriptions of the only topics that it has heard of, by name.
    """
    describe_topics, look_ups = AdminClient.describe_topics, Counter()

    def describe(client, topics, **options):
        answers = describe_topics(client, topics, **options)
        for name, real in answers.items():
            look_ups[name] += 1
            if answers_look_up(look_ups[name]):
                real.exception()  # the request takes as long as it would
                answers[name] = _answer((knows or {}).get(name))
        return answers

    monkeypatch.setattr(AdminClient, "describe_topics", describe)


def all_but_every(nth):
    return lambda number: number % nth != 0


def _answer(description):
    answer = Future()
    if description is None:
        answer.set_exception(KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)))
    else:
        answer.set_result(description)
    return answer


class LaggingCoordinator(RefusingRelay):
    """A way to a real broker, which denies the topic when a group's leader first deals it out."""

    def _requests(self, client):
        has_joined = False
        for frame in frames_of(client):
            kind = int.from_bytes(frame[4:6])
            has_joined |= kind == _JOIN_GROUP
            if has_joined and kind == _METADATA and self._topic in frame and not self.has_refused:
                self.has_refused = True
                yield frame.replace(self._topic, self._misspelt)
            else:
                yield frame
