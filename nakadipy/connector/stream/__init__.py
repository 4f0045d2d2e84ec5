"""From a response's bytes to batches."""
