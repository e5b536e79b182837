"""Sphinx's settings. The build runs no example and needs no network: see contributing.md."""

import re
import sys
from pathlib import Path

from sphinx.application import Sphinx

import bayescore

sys.path.insert(0, str(Path(__file__).parent))

project = "bayescore"
release = bayescore.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc", "_api"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
# A formula that is set off by indentation is no Python, and "--flag" holds no dash.
highlight_language = "none"
smartquotes = False

autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False
add_module_names = False
toc_object_entries_show_parents = "hide"
maximum_signature_line_length = 100

html_theme = "furo"
html_title = f"bayescore {release}"
html_show_copyright = False
html_copy_source = False


def _add_sidebar(app: Sphinx, page: str, source: list[str]) -> None:
    """The index is lists of plain links, which a code host shows too. Each becomes a toctree."""
    if page == "index":
        for section in source[0].split("\n## ")[1:]:
            caption = section.partition("\n")[0]
            pages = "\n".join(re.findall(r"^- \[.*?\]\((.*?)\.\w+\)", section, re.MULTILINE))
            source[0] += f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n{pages}\n```\n"


def setup(app: Sphinx) -> None:
    app.connect("source-read", _add_sidebar)
