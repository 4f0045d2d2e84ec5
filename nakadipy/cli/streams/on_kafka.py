"""`nakadipy streams run` and `nakadipy streams reset`, on a Kafka cluster."""

import functools
from typing import Any

from nakadipy.cli.consent import Consent, Plan
from nakadipy.cli.exits import client_logs_errors
from nakadipy.cli.preflight import note_endpoints, note_extensions, note_properties
from nakadipy.cli.problems import Problems
from nakadipy.cli.streams.target import load_target
from nakadipy.errors import SettingsError
from nakadipy.streams import StreamsApp, StreamsAppSettings, Topology, TopologyError
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.reset import reset


def load_app(target: str, application_id: str | None, *, to_run: bool = False) -> StreamsApp:
    """Only an application that is to run needs the settings of its sources and sinks."""
    found, problems = load_target(target), Problems()
    if isinstance(found, Topology):
        topology, settings = found, _settings(problems, application_id)
    else:
        topology, settings = found.topology, found.settings
        if application_id not in (None, found.application_id):
            problems.add(
                f"{target} has its own id, {found.application_id!r}; leave out --application-id"
            )
    if to_run:
        note_endpoints(problems, topology.plan().endpoints.values())
    note_properties(problems, settings)
    note_extensions(problems, settings)
    problems.raise_if_any()
    if not isinstance(found, Topology):
        return found
    assert settings.application_id is not None
    return StreamsApp(settings.application_id, topology, settings=settings)


def _settings(problems: Problems, application_id: str | None) -> StreamsAppSettings:
    given: dict[str, Any] = {} if application_id is None else {"application_id": application_id}
    settings = problems.load(StreamsAppSettings, **given)
    if settings.application_id is None and not problems.has_refused("application_id"):
        problems.add(
            "the application needs a name: give --application-id, or NAKADION_APPLICATION_ID"
        )
    return settings


def run_app(app: StreamsApp) -> None:
    if app.is_running:
        app.close()
        raise SettingsError(["the module starts its StreamsApp; leave that to the command"])
    with client_logs_errors(app, TopologyError):
        app.run()


def reset_app(app: StreamsApp, consent: Consent) -> None:
    name = app.application_id
    delete = functools.partial(reset, name, app.topology.plan(), app.settings)
    topics, folder = delete(dry_run=True), StateFolder(app.settings.state_dir, name).stores
    local = str(folder) if folder.exists() else None
    rows = [("offsets of group", name), *(("topic", topic) for topic in topics)]
    plan = Plan(
        {"application_id": name, "topics": topics, "folder": local},
        ("Delete", "Name"),
        [*rows, ("folder", local)] if local else rows,
        [
            f"On {app.settings.kafka_bootstrap_servers}, {name} will start with empty stores, "
            "and read its inputs from their oldest records.",
            "Its output topics stay as they are, and will get those results again.",
        ],
    )

    def change() -> None:
        delete()

    consent.carry_out(plan, change)
