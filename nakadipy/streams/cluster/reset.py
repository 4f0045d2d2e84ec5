"""Makes an application start from nothing."""

from contextlib import closing

from nakadipy.kafka.admin import Admin
from nakadipy.kafka.clients import Clients
from nakadipy.kafka.errors import KafkaError, KafkaUnavailableError
from nakadipy.settings.kafka import StreamsAppSettings
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.topics import Topics
from nakadipy.streams.runtime.plan import Plan


def reset(
    application_id: str, plan: Plan, settings: StreamsAppSettings, *, dry_run: bool = False
) -> list[str]:
    """Delete an application's offsets, internal topics and local stores.

    Output topics stay as they are. Instances on other machines find their copies of the stores
    outdated when they next start.

    Returns:
        The internal topics, which with `dry_run` are only looked up.

    Raises:
        KafkaError: An instance is running, or Kafka cannot be reached.
    """
    clients = Clients(settings)
    with closing(Admin(clients, f"{application_id}-reset")) as admin:
        try:
            members = admin.members(application_id)
        except KafkaUnavailableError as error:
            raise clients.unreachable(error) from None
        if members:
            raise KafkaError(
                f"{application_id!r} has running instances ({len(members)}); stop them first. One "
                "that has crashed counts until its session times out"
            )
        topics = sorted(admin.topics(Topics(application_id, plan, {}).internal.values()))
        if not dry_run:
            StateFolder(settings.state_dir, application_id).clear()
            # Kafka refuses this if an instance has joined meanwhile, so it comes before the topics.
            admin.delete_group(application_id)
            admin.delete(topics)
        return topics
