"""Streams and tables. Each call adds its nodes to the builder's topology at once."""
