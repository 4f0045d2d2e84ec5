"""The instance that runs in this process: how its parts are wired, started and closed."""

import socket
from contextlib import ExitStack, suppress
from functools import partial

from nakadipy.kafka.clients import Clients
from nakadipy.kafka.extensions import Extensions
from nakadipy.kafka.readers import GroupReader, LogReader
from nakadipy.kafka.writer import Writer
from nakadipy.monitoring.health import State
from nakadipy.service.stop import Stopped
from nakadipy.settings.kafka import StreamsAppSettings
from nakadipy.streams.cluster.admin import InstanceAdmin
from nakadipy.streams.cluster.assignment import client_id_of, static_id_of
from nakadipy.streams.cluster.commit_pace import CommitPace
from nakadipy.streams.cluster.committer import Committer
from nakadipy.streams.cluster.endpoint_services import EndpointServices
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.global_stores import GlobalStores
from nakadipy.streams.cluster.housekeeping import Housekeeping
from nakadipy.streams.cluster.loop import Loop
from nakadipy.streams.cluster.mismatch import MismatchCheck
from nakadipy.streams.cluster.progress_copies import ProgressCopier
from nakadipy.streams.cluster.record_collector import KafkaRecordCollector
from nakadipy.streams.cluster.reporter import Reporter
from nakadipy.streams.cluster.restoring import Restorer
from nakadipy.streams.cluster.start_offsets import StartOffsets
from nakadipy.streams.cluster.status import Status
from nakadipy.streams.cluster.surveyor import Surveyor
from nakadipy.streams.cluster.tasks import Tasks
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.runtime.call_pools import CallPools
from nakadipy.streams.runtime.task import RuntimeContext
from nakadipy.streams.runtime.watermarks.flow import Flow
from nakadipy.support import clock


class LocalInstance:
    """One run of an application in this process.

    Making it locks the state folder and makes the Kafka clients, which checks their settings. It
    does not wait for Kafka. The public attributes are what `Queries` reads.

    Args:
        cleanup: Takes on the closing of each part. They close in reverse order, so the group is
            left first, and the folder is unlocked last.
    """

    def __init__(
        self,
        settings: StreamsAppSettings,
        clients: Clients,
        extensions: Extensions,
        topics: Topics,
        folder: StateFolder,
        status: Status,
        services: EndpointServices,
        cleanup: ExitStack,
    ) -> None:
        group = topics.application_id
        self._topics = topics
        self._status = status
        self.id = folder.open()
        cleanup.callback(folder.close)

        client_id = client_id_of(
            self.id, topics, settings.advertised_host, settings.advertised_port
        )
        self.admin = admin = InstanceAdmin(clients, client_id, status)
        cleanup.callback(admin.close)

        # The id is the same after a restart, which then ends the open transaction without waiting
        # for its timeout. It has the host's name, so that instances with copies of one folder do
        # not fence each other.
        transactional_id = f"{group}-{self.id}-{socket.gethostname()}"
        open_writer = partial(
            Writer,
            clients,
            client_id,
            transactional_id if settings.is_exactly_once else None,
            on_acknowledge=extensions.on_acknowledge,
        )
        self._collector = KafkaRecordCollector(open_writer, extensions, topics, admin, status)
        cleanup.callback(self._collector.close)
        self._runtime = RuntimeContext(
            topics.plan, self._collector, clock.now_ms, dropped=status.dropped
        )
        self._runtime.pools = CallPools(overlap=True)
        cleanup.callback(self._runtime.pools.close)
        self._runtime.is_atomic = settings.is_exactly_once
        self._runtime.transaction_timeout_ms = int(settings.transaction_timeout_ms())
        self._runtime.sink_services = {str(sink.name): sink for sink in services.sinks}
        self._surveyor = None
        if topics.plan.has_watermarks:
            self._runtime.flow = flow = Flow(topics.plan)
            self._surveyor = Surveyor(flow, topics, admin, status, services.copy_progress)
            self._runtime.surveys = self._surveyor.surveys
            cleanup.callback(self._surveyor.close)

        open_global_reader = partial(LogReader, clients, f"{group}-global")
        self.global_stores = GlobalStores(
            open_global_reader, topics, folder, self._runtime, admin, status
        )
        cleanup.callback(self.global_stores.close)

        open_changelog_reader = partial(LogReader, clients, f"{group}-restore")
        restorer = Restorer(open_changelog_reader(), topics, admin, status)
        cleanup.callback(restorer.close)
        self._mismatch = MismatchCheck(
            open_changelog_reader,
            topics,
            lambda: admin.current,
            status.counts,
            stops=settings.on_state_mismatch == "stop",
        )
        self._start_offsets = StartOffsets(
            clients, topics, lambda: admin.current, partial(status.waiting, State.CONNECTING)
        )
        self.tasks = Tasks(
            topics, folder, self._runtime, restorer, self._mismatch, self._start_offsets, admin
        )
        cleanup.callback(self.tasks.close)

        self._housekeeping = Housekeeping(
            topics, admin, status, client_id, settings.standby_replicas
        )
        static_id = None
        if settings.static_membership:
            sources = self.tasks.source_topics
            static_id = static_id_of(self.id, client_id, socket.gethostname(), sources)
        self._loop = Loop(
            open_reader=partial(GroupReader, clients, client_id, group, static_id),
            on_consume=extensions.on_consume,
            tasks=self.tasks,
            global_stores=self.global_stores,
            collector=self._collector,
            committer=Committer(
                self.tasks,
                self._collector,
                topics,
                ProgressCopier(topics, is_atomic=settings.is_exactly_once),
                status,
                self._housekeeping.note_commit,
            ),
            housekeeping=self._housekeeping,
            reporter=Reporter(self.tasks, status),
            admin=admin,
            status=status,
            pace=CommitPace(settings, clients.throttling, status),
        )
        self._runtime.while_waiting = self._loop.while_step_waits
        cleanup.callback(self._loop.leave_group)
        cleanup.callback(self._housekeeping.close)

    def run(self) -> None:
        """Process until a stop, and commit. Raises whatever else ends the instance."""
        with suppress(Stopped):
            self._status.track(self._start_up)
            self._loop.run()
        self._status.track(self._loop.commit_last)

    def _start_up(self) -> None:
        admin, topics = self.admin, self._topics
        admin.retry(lambda: topics.prepare(admin.current))
        self._runtime.changelog_ids = topics.changelog_ids
        self._housekeeping.start()
        if self._surveyor is not None:
            self._surveyor.start()
        # This comes before any offset is read, because it ends a transaction that a crash left
        # open, and Kafka gives no offsets while a transaction's are pending.
        self._collector.start()
        admin.retry(self._check_state)
        admin.retry(self._start_offsets.fix)
        self.global_stores.load()

    def _check_state(self) -> None:
        # A lagging broker may have shown a deleted topic, whose offsets would never be answered.
        self._topics.require_unchanged(self.admin.current, self._topics.internal.values())
        self._mismatch.check_before_joining(self._loop.reader.committed)
