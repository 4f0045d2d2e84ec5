"""A backlog to measure on: on the embedded broker, or on the Nakadi at `NAKADI_CONTRACT_URL`.

That one must take requests without a token. What is created there is deleted afterwards.
"""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection

from dev.benchmarks.harness import server_process, without_local_settings

PADDING = "x" * 250  # Nakadi's metadata brings an event to about 500 bytes


@contextmanager
def broker() -> Iterator[str]:
    """Yields the broker's URL, in an environment without the developer's settings."""
    given_url = os.environ.get("NAKADI_CONTRACT_URL")
    with without_local_settings(), ExitStack() as stack:
        yield given_url or stack.enter_context(server_process(_serve)).recv()


@contextmanager
def backlog(url: str, partitions: int, events_each: int) -> Iterator[Callable[[], str]]:
    """Yields a function that makes a new subscription to the backlog, and returns its id."""
    from nakadipy import EventTypeDefinition, HttpConnector, Publisher, Settings

    definition = EventTypeDefinition(
        name=f"bench.{uuid.uuid4().hex}",
        owning_application="bench",
        partition_strategy="user_defined",
    )
    with HttpConnector(Settings(nakadi_host=url)) as connector, ExitStack() as created:
        event_type = connector.event_types.create(definition, partitions=partitions)
        created.callback(connector.event_types.delete, event_type.name)
        Publisher(event_type, connector).publish(
            {"n": n, "padding": PADDING, "metadata": {"partition": str(partition)}}
            for partition in range(partitions)
            for n in range(events_each)
        )

        def subscribe() -> str:
            subscription = connector.subscriptions.create(
                "bench", event_type.name, consumer_group=uuid.uuid4().hex, read_from="begin"
            )
            created.callback(connector.subscriptions.delete, subscription.id)
            return subscription.id

        yield subscribe


def _serve(parent: Connection) -> None:
    """Run the embedded broker until the pipe is closed."""
    from nakadipy.local import LocalNakadi

    with LocalNakadi() as nakadi, suppress(EOFError, KeyboardInterrupt):
        parent.send(nakadi.url)
        parent.recv()
