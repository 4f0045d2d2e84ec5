"""Tools for working on nakadipy. None of them is part of the package."""
