"""From batches to handler calls to commits."""
