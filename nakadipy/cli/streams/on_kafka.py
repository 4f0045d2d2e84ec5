"""`nakadipy streams run` and `nakadipy streams reset`, on a Kafka cluster."""

import functools
from typing import Any

import typer

from nakadipy.cli.consent import Consent, Plan
from nakadipy.cli.options import FAILURE
from nakadipy.cli.streams.target import load_target
from nakadipy.errors import SettingsError
from nakadipy.streams import AppState, StreamsApp, StreamsAppSettings, Topology, TopologyError
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.reset import reset


def load_app(target: str, application_id: str | None) -> StreamsApp:
    found = load_target(target)
    if not isinstance(found, Topology):
        if application_id not in (None, found.application_id):
            raise SettingsError(
                [f"{target} has its own id, {found.application_id!r}; leave out --application-id"]
            )
        return found
    given: dict[str, Any] = {} if application_id is None else {"application_id": application_id}
    settings = StreamsAppSettings(**given)
    if settings.application_id is None:
        raise SettingsError(
            ["the application needs a name: give --application-id, or NAKADION_APPLICATION_ID"]
        )
    return StreamsApp(settings.application_id, found, settings=settings)


def run_app(app: StreamsApp) -> None:
    if app.is_running:
        app.close()
        raise SettingsError(["the module starts its StreamsApp; leave that to the command"])
    try:
        app.run()
    except (SettingsError, TopologyError):
        raise
    except Exception:
        if app.state is not AppState.ERROR:  # else it has been logged
            raise
        raise typer.Exit(FAILURE) from None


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
