"""Makes the `StreamsApp` for the `streams` commands on Kafka, and checks its settings first."""

from typing import Any

from nakadipy.cli.preflight import note_endpoints, note_extensions, note_properties
from nakadipy.cli.problems import Problems
from nakadipy.cli.streams.target import load_target
from nakadipy.streams import StreamsApp, StreamsAppSettings, Topology


def load_app(target: str, application_id: str | None, *, to_run: bool = False) -> StreamsApp:
    """Return the application for `MODULE:TOPOLOGY`, or raise all problems with its settings.

    The settings of Nakadi sources and sinks are needed, and checked, only with `to_run`.
    """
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
