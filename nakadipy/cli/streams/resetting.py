"""Shows what `streams reset` would do, and does it."""

from collections.abc import Iterator
from datetime import datetime

from nakadipy.cli.consent import Consent, Proposal
from nakadipy.errors import SettingsError
from nakadipy.streams import StreamsApp
from nakadipy.streams.cluster.folder import StateFolder
from nakadipy.streams.cluster.reset import Reset, ResetPlan
from nakadipy.streams.runtime.plan import Start


def reset_app(application: StreamsApp, to: Start | None, consent: Consent) -> None:
    name, settings = application.application_id, application.settings
    reset = Reset(name, application.topology.plan(), settings)
    plan, folder = reset.plan(to), StateFolder(settings.state_dir, name).stores
    if to is not None and not plan.starts:
        raise SettingsError(["the topology has only tables, which are read whole; leave out --to"])
    local = str(folder) if folder.exists() else None
    rows = [("offsets of group", name), *(("topic", topic) for topic in plan.topics)]
    facts: dict[str, object] = {"application_id": name, "topics": plan.topics, "folder": local}
    if plan.starts is not None:
        facts["starts"] = {topic: start.offsets for topic, start in plan.starts.items()}
    later_starts = list(_later_starts(plan, to))
    proposal = Proposal(
        facts,
        ("Delete", "Name"),
        [*rows, ("folder", local)] if local else rows,
        [
            f"On {settings.kafka_bootstrap_servers}, {name} will start with empty stores, "
            f"and read its inputs from their oldest records{', except:' if later_starts else '.'}",
            *later_starts,
            "Its output topics stay as they are, and will get those results again.",
        ],
    )
    consent.carry_out(proposal, lambda: reset.carry_out(plan))


def _later_starts(plan: ResetPlan, to: Start | None) -> Iterator[str]:
    """A line for each input of which records will be left out."""
    if plan.starts is None:
        for topic, start in plan.own_starts.items():
            where = _start_text(start, "the end that it has at the next start")
            yield f"  {topic} from {where}, as its start= says"
        return
    for topic, noted in plan.starts.items():
        if noted.offsets:
            offsets = ", ".join(map(str, noted.offsets))
            yield f"  {topic} from {_start_text(to, 'its present end')} (offsets {offsets})"


def _start_text(start: Start | None, end: str) -> str:
    return start.isoformat() if isinstance(start, datetime) else end
