"""Sphinx's configuration. The source folder is the repository's root, as it is for GitHub."""

from importlib.metadata import version as installed_version

project = "nakadipy"
release = installed_version(project)

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "dev.docs.api",
    "dev.docs.links",
    "dev.docs.navigation",
    "dev.docs.settings",
]

root_doc = "docs/index"
include_patterns = ["docs/**.md", "README.md", "CONTRIBUTING.md", "dev/**.md", "examples/**.md"]
exclude_patterns = [".*", "build", "**/target"]

myst_heading_anchors = 6
highlight_language = "text"

add_module_names = False
autodoc_preserve_defaults = True
maximum_signature_line_length = 88
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"{project} {release}"
html_copy_source = False
html_show_copyright = False
html_use_index = False
html_domain_indices = False
