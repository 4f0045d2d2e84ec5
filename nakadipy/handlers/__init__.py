"""From a batch to user code."""
