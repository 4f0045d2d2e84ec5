"""The graph of sources, processors, sinks and stores."""
