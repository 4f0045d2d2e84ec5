"""Holds the project's own parsers against plain references, on generated and damaged input."""
