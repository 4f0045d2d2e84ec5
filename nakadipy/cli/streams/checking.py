"""Prints the report of `streams check`."""

from nakadipy.cli.output import counted, print_json, print_table, say
from nakadipy.streams import StreamsApp
from nakadipy.streams.cluster.check import Deploy, Report, check


def check_app(application: StreamsApp, records: int, *, as_json: bool) -> bool:
    """Check an application against Kafka, print the report, and return whether it would start."""
    plan = application.topology.plan()
    report = check(application.application_id, plan, application.settings, records)
    if as_json:
        print_json(report)
    else:
        rows = [(it.kind, it.name, it.verdict.value, it.detail) for it in report.findings]
        print_table(("KIND", "NAME", "VERDICT", "DETAIL"), rows)
        say("")
        say(_conclusion(report))
    return report.deploy is not Deploy.REFUSED


def _conclusion(report: Report) -> str:
    running = counted(report.instances, "running instance")
    return {
        Deploy.REFUSED: "The start would be refused.",
        Deploy.NOTHING_RUNS: "Nothing is refused, and no instance is running.",
        Deploy.ROLLING: f"Nothing is refused, and a rolling deploy can replace the {running}.",
        Deploy.STOP_FIRST: f"Nothing is refused, but stop the {running} first: {report.reason}.",
    }[report.deploy]
