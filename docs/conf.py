"""Sphinx settings. Build the site with ``make docs``."""

import shutil
from pathlib import Path

import dilstat

project = "dilstat"
author = copyright = "The dilstat developers"
release = dilstat.__version__

extensions = ["myst_nb", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
exclude_patterns = ["_build"]
templates_path = ["_templates"]
default_role = "py:obj"

myst_enable_extensions = ["colon_fence", "dollarmath"]
myst_heading_anchors = 3

# Sphinx reads only its source directory. The vignettes' cells run when the site is built.
_DOCS = Path(__file__).parent
shutil.rmtree(_DOCS / "vignettes", ignore_errors=True)
shutil.copytree(_DOCS.parent / "vignettes", _DOCS / "vignettes")
nb_execution_raise_on_error = True
nb_execution_in_temp = True
nb_execution_timeout = 300

autodoc_default_options = {"member-order": "bysource"}
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"  # adds only the return type
python_use_unqualified_type_names = True
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"dilstat {release}"
html_static_path = ["_static"]
html_css_files = ["layout.css"]


def hide_internal_constructors(app, what, name, obj, options, signature, returns):
    """Omit the constructor signatures of results and tables, which users never construct."""
    if what == "class" and obj.__module__.startswith(("dilstat.results", "dilstat.report")):
        return "", None
    return None


def rewrite_links(app, page, source):
    """Map links that are relative to the repository, where vignettes/ is beside docs/."""
    source[0] = source[0].replace("](../docs/", "](../").replace("](../vignettes/", "](vignettes/")


def setup(app):
    app.connect("source-read", rewrite_links)
    app.connect("autodoc-process-signature", hide_internal_constructors)
