"""Consumer processes under a long series of faults. Run it with `make soak`; it needs Linux."""
