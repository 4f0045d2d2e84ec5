"""Shows clients' metrics to Prometheus, and their health to probes."""
