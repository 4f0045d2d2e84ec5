"""Metrics, health and traces of clients, bridges and stream applications.

A service describes itself with the snapshots in `metrics` and `health`, and keeps its running
counts in `counters`. `exporting` puts it on a port or in a Prometheus registry. There a `collector`
asks for those snapshots at each scrape, and turns them into metric families, with `bridges` and
`streams` for those kinds of service. `server` answers scrapes and probes over HTTP, and
`processes` does so for a command's children. `tracing` makes OpenTelemetry spans, and `tracebacks`
describes errors for logs and dead letters.

A stream application loads this package, so it must not import Nakadi's model or client.
"""
