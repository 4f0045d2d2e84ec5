"""An application's connection to its Schema Registry, and how it waits for that."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NoReturn, Self

from nakadipy.kafka.errors import SchemaRegistryError
from nakadipy.monitoring.health import State
from nakadipy.settings.kafka import StreamsAppSettings
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.errors import QueryError
from nakadipy.streams.runtime.plan import Plan
from nakadipy.streams.runtime.serde_places import for_application, serdes_in
from nakadipy.streams.serdes.schemas import SchemaSerde

if TYPE_CHECKING:
    from nakadipy.kafka.schema_registry import Registry


class _UnansweredQueryError(QueryError, SchemaRegistryError):
    """A `QueryError` that passes through the serdes as the registry's errors do."""


class RegistryConnection:
    """Makes the registry's client when a serde first needs it. Any thread may use it."""

    def __init__(self, settings: StreamsAppSettings, **options: object) -> None:
        self._settings = settings
        self._options = options
        self._lock = threading.Lock()
        self._registry: Registry | None = None

    @classmethod
    def of_instance(
        cls, settings: StreamsAppSettings, status: Status, is_processing: Callable[[], bool]
    ) -> Self:
        """The processing thread waits out an outage. A query on another thread fails at once.

        The wait is in the middle of a record, and holds up all tasks. If it outlasts the
        transaction, the loop goes back to the last commit as it does after any slow step.
        """
        report = partial(status.waiting, State.RETRYING, whom="the Schema Registry")

        def on_wait(reason: str) -> None:
            if not is_processing():
                raise _UnansweredQueryError(reason, retry=True)
            report(reason)

        def on_slow(reason: str) -> None:
            if is_processing():
                report(reason)

        return cls(settings, on_wait=on_wait, on_slow=on_slow, sleep=status.stop.wait)

    @classmethod
    def for_reading(cls, settings: StreamsAppSettings) -> Self:
        """For a command: it registers nothing, and ends if the registry does not answer."""

        def give_up(reason: str) -> NoReturn:
            raise SchemaRegistryError(reason)

        return cls(
            settings, on_wait=give_up, on_slow=lambda _: None, sleep=time.sleep, is_read_only=True
        )

    def attached_to(self, plan: Plan, application_id: str) -> Plan:
        """Returns the plan as it must be on Kafka, with Kafka's names and this registry.

        Raises:
            SettingsError: A serde needs the registry, and its settings are missing or unfit.
        """
        if any(isinstance(each.serde, SchemaSerde) for each in serdes_in(plan)):
            self._open()
        return for_application(plan, application_id, self._open)

    def close(self) -> None:
        if self._registry is not None:
            self._registry.close()

    def _open(self) -> "Registry":
        if self._registry is None:
            from nakadipy.kafka.schema_registry import RemoteRegistry

            with self._lock:
                self._registry = self._registry or RemoteRegistry(self._settings, **self._options)  # type: ignore[arg-type]
        return self._registry
