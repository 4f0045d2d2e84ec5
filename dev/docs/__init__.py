"""Builds the manual as a site. `make docs` runs Sphinx with this folder's `conf.py`.

The pages are plain Markdown with no directives, so Sphinx extensions add what a site needs.
`navigation` derives the sidebar from the front page, `links` makes links behave as on GitHub, and
`api` and `settings` generate the reference from what `docstrings` finds. Each of them reports a
fault as a warning, and any warning fails the build.
"""
