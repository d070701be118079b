"""Sphinx's settings. ``make docs`` builds the manual, and fails on any warning."""

project = "dualcast"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
html_theme = "furo"
html_show_copyright = False
add_module_names = False

autodoc_default_options = {"members": True}
# Arrays are duck-typed, so most annotations would only say Any.
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
