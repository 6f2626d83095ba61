"""Sphinx's settings. The pages are plain Markdown, and site/ adds what only a site has."""

import sys
from importlib.metadata import version as version_of
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "site"))

project = html_title = "clap_pyro"
copyright = "The clap_pyro contributors"
release = version_of("clap_pyro")

extensions = ["myst_parser", "sphinx.ext.autodoc", "extension"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
smartquotes = False  # It would turn a flag's two hyphens into a dash.
highlight_language = "text"
default_role = "literal"

autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
autodoc_preserve_defaults = True
python_maximum_signature_line_length = 90
python_use_unqualified_type_names = True
add_module_names = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"
html_show_sourcelink = html_copy_source = False
