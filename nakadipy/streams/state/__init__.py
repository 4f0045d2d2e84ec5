"""Stores. From the outside in: typed stores, byte layouts, the journal, a backend."""
