"""Loads the backlog, kills instances while they work it off, and judges their output."""

import json
import os
import random
import subprocess
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dev import ROOT
from dev.soak.backlog import flights as data
from dev.soak.backlog.instance import OUTPUTS
from dev.soak.streams.fleet import Fleet, ViolationError
from dev.soak.streams.topics import PARTITIONS, Output
from nakadipy import EventTypeDefinition, HttpConnector, Publisher, Settings
from nakadipy.local import LocalNakadi

_Events = Mapping[str, list[dict[str, Any]]]
_MODULE = "dev.soak.backlog.instance"
_SETTINGS = {"batch_limit": 20, "batch_flush_timeout_secs": 1, "commit_timeout_secs": 5}


@dataclass(frozen=True)
class Plan:
    """How many flights wait, how many kills strike, and the real Nakadi to use, if any."""

    flights: int = 27_004
    kills: int = 8
    seed: int = 1
    watermarks: str = "on"
    nakadi: str | None = None


@dataclass
class Outcome:
    """The results that `--local` gives in each output, the kills, and what went wrong."""

    expected: dict[str, int] = field(default_factory=dict)
    kills: int = 0
    """Only those that struck while results were still missing."""
    violations: list[str] = field(default_factory=list)


def soak(plan: Plan, kafka: str, folder: Path) -> Outcome:
    name, flights = f"backlog-{uuid.uuid4().hex[:8]}", data.flights(plan.flights)
    planes = data.planes(flights)
    events = {f"{name}.planes": planes, f"{name}.all-planes": planes, f"{name}.flights": flights}
    variables = {"SOAK_NAME": name, "SOAK_WATERMARKS": plan.watermarks}
    expected = _run_locally(events, variables, folder)
    outcome = Outcome(
        {topic.removeprefix(f"{name}-"): it.total() for topic, it in expected.items()}
    )
    with (
        _loaded(plan.nakadi, events) as url,
        closing(Output(kafka, expected)) as output,
        Fleet(folder, kafka, _MODULE, variables, nakadi_host=url, **_SETTINGS) as fleet,
    ):
        found = {topic: Counter[str]() for topic in expected}

        def share_done() -> float:
            for topic, key, value in output.news():
                found[topic].update(_results(key, value))
            return sum(it.total() for it in found.values()) / sum(outcome.expected.values())

        try:
            _strike(plan, fleet, share_done, outcome)
        except ViolationError as error:
            outcome.violations.append(str(error))
        share_done()
    for topic, results in expected.items():
        missing, extra = results - found[topic], found[topic] - results
        if missing or extra:
            counts = f"{missing.total():,} results are missing, and {extra.total():,} are wrong"
            outcome.violations.append(f"{counts} in {topic}, such as {next(iter(missing + extra))}")
    return outcome


def _strike(plan: Plan, fleet: Fleet, share_done: Callable[[], float], outcome: Outcome) -> None:
    """Kill an instance whenever a further share of the results is there, and start another."""
    chance = random.Random(plan.seed)
    fleet.start()
    fleet.start()
    for number in range(plan.kills):
        reached = max(share_done(), number / (plan.kills + 1))
        fleet.until(lambda at=reached: share_done() > at or at >= 1, "no results have come")
        if share_done() >= 1:
            break
        fleet.kill(victim := chance.choice(fleet.running))
        outcome.kills += 1
        fleet.start(chance.choice([victim.state_dir, None]))
    while (reached := share_done()) < 1:
        fleet.until(lambda at=reached: share_done() > at, "no results have come")
    for instance in list(fleet.running):  # so that a result too many would have been committed
        fleet.stop(instance)


def _run_locally(
    events: _Events, variables: Mapping[str, str], folder: Path
) -> dict[str, Counter[str]]:
    command = [sys.executable, "-m", "nakadipy", "streams", "run", f"{_MODULE}:topology"]
    for event_type, some in events.items():
        (folder / event_type).write_text("".join(f"{json.dumps(event)}\n" for event in some))
        command += ["--local", f"{event_type}={folder / event_type}"]
    command.append("--close-windows")
    environment = {**os.environ, **variables, "PYTHONPATH": str(ROOT)}
    with (folder / "local.log").open("w") as log:
        printed = subprocess.check_output(command, cwd=folder, env=environment, stderr=log)
    results = {f"{variables['SOAK_NAME']}-{output}": Counter[str]() for output in OUTPUTS}
    for record in map(json.loads, printed.splitlines()):
        results[record["topic"]].update(_results(record["key"], record["value"]))
    return results


def _results(key: str, value: object) -> list[str]:
    """The closing flights' own windows stay open on Kafka, so they are not compared."""
    return [] if key.startswith(data.CLOSING) else [json.dumps([key, value])]


@contextmanager
def _loaded(url: str | None, events: _Events) -> Iterator[str]:
    """Yields the URL of a Nakadi that holds the events. They are deleted from it afterwards."""
    with ExitStack() as stack:
        url = url or stack.enter_context(LocalNakadi()).url
        connector = stack.enter_context(HttpConnector(Settings(nakadi_host=url)))
        for name, some in events.items():
            key = "flight" if "flight" in some[0] else "tailnum"
            definition = EventTypeDefinition(
                name=name, owning_application="soak", partition_key_fields=(key,)
            )
            created = connector.event_types.create(definition, partitions=PARTITIONS)
            stack.callback(_delete, connector, name)
            Publisher(created, connector).publish(some)
        yield url


def _delete(connector: HttpConnector, event_type: str) -> None:
    for subscription in list(connector.subscriptions.list(event_types=event_type)):
        connector.subscriptions.delete(subscription.id)
    connector.event_types.delete(event_type)
