"""Processes under a long series of faults. Run them with `make soak`; it needs Linux."""
