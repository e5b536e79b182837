"""A Sphinx extension that writes the API reference from each package's ``__all__``."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from numpydoc.docscrape import NumpyDocString, Parameter
from sphinx.application import Sphinx

import bayescore

_MENTION = re.compile(r":(?:class|func):`~?([\w.]+)`")
_MARKUP = re.compile(r"(``.*?``|`.*?`)|(?<=\w)_\b|\|", re.DOTALL)
_SHARED = Parameter("", "", ["See :doc:`/conventions`."])
_CONVENTIONAL = ("random_state", "n_jobs", "verbose", "max_iter", "sample_weight")

# The methods of scikit-learn's base and of Python's own types are left to their manuals.
_CLASS = """\
:orphan:

{heading}In :mod:`{module}`.

.. currentmodule:: {module}

.. autoclass:: {name}
   :members:
   :undoc-members:
   :inherited-members: BaseEstimator, _MetadataRequester, BaseException, dict, tuple, float
"""


def _public(module: ModuleType) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__ if not name.startswith("_")}


def _heading(title: str) -> str:
    return f"{title}\n{'=' * len(title)}\n\n"


def _pages(module: ModuleType, homes: dict[type, str]) -> Iterator[tuple[str, str]]:
    """The name and text of a page for the module, and for each module and class below it.

    Classes stay out of the sidebar, which the theme builds anew for every page. ``homes`` has the
    first name of each, as some are exported twice.
    """
    members, prefix = _public(module), module.__name__
    title = "API reference" if module is bayescore else prefix.removeprefix("bayescore.")
    text = f"{_heading(title)}.. automodule:: {prefix}\n\n.. autosummary::\n   :nosignatures:\n\n"
    text += "".join(f"   {name}\n" for name in members) + "\n.. toctree::\n   :hidden:\n\n"
    text += "".join(f"   {prefix}.{name}\n" for name in members if inspect.ismodule(members[name]))
    for name, member in members.items():
        path = f"{prefix}.{name}"
        if inspect.ismodule(member):
            yield from _pages(member, homes)
        elif not inspect.isclass(member):
            text += f"\n.. autofunction:: {name}\n"
        elif homes.setdefault(member, path) != path:
            text += f"\n.. py:class:: {name}\n\n   The same as :py:obj:`{homes[member]}`.\n"
        else:
            yield path, _CLASS.format(heading=_heading(name), name=name, module=prefix)
    yield prefix, text


def _write_pages(app: Sphinx) -> None:
    folder, pages = Path(app.srcdir, "api", "generated"), dict(_pages(bayescore, {}))
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob("*.rst"):
        if pages.get(path.stem) != path.read_text(encoding="utf-8"):
            path.unlink()
    for name, text in pages.items():
        # A page that is left alone is not built again.
        if not (path := folder / f"{name}.rst").exists():
            path.write_text(text, encoding="utf-8")


def _sources(documented: Any) -> list[Any]:
    """The object, its bases, and whatever their docstrings refer the reader to, nearest first."""
    found = [documented]
    for source in found:
        package = ".".join(source.__module__.split(".")[:2])
        further = list(getattr(source, "__bases__", ()))
        for mention in _MENTION.findall(source.__doc__ or ""):
            home, _, name = mention.rpartition(".")
            if not home or home.startswith("bayescore."):
                further.append(getattr(import_module(home or package), name, None))
        for each in further:
            if getattr(each, "__module__", "").startswith("bayescore.") and each not in found:
                found.append(each)
    return found


def _options(documented: Any) -> dict[str, Parameter]:
    parsed = NumpyDocString(inspect.getdoc(documented) or "")
    entries = parsed["Parameters"] + parsed["Other Parameters"]
    return {name.strip(" *"): entry for entry in entries for name in entry.name.split(",")}


def _maker(documented: Any) -> Any:
    return inspect.unwrap(documented.__init__ if inspect.isclass(documented) else documented)


def _add_inherited_options(
    app: Sphinx, what: str, name: str, documented: Any, options: Any, lines: list[str]
) -> None:
    """Spell out the options that a docstring leaves to another, so that one page has them all."""
    if what not in ("class", "function") or not hasattr(_maker(documented), "__code__"):
        return
    own, known = _options(documented), dict.fromkeys(_CONVENTIONAL, _SHARED)
    for source in reversed(_sources(documented)):
        known |= _options(source)
    shared: dict[int, tuple[Parameter, list[str]]] = {}
    for option in inspect.signature(documented).parameters:
        explained = option in own or f"``{option}``" in (documented.__doc__ or "")
        if option in known and not explained:
            shared.setdefault(id(known[option]), (known[option], []))[1].append(option)
    if shared:
        parsed = NumpyDocString("\n".join(lines))
        parsed["Other Parameters" if own else "Parameters"] += [
            entry._replace(name=", ".join(names)) for entry, names in shared.values()
        ]
        lines[:] = str(parsed).splitlines()


def _escape(app: Sphinx, what: str, name: str, _: Any, options: Any, lines: list[str]) -> None:
    """Docstrings are written for help(), where fitted_ is no link and |x| no substitution."""
    text = re.sub(_MARKUP, lambda found: found[1] or f"\\{found[0]}", "\n".join(lines))
    lines[:] = text.split("\n")


def _skip(app: Sphinx, what: str, name: str, member: Any, skip: bool, options: Any) -> bool:
    """Leave out scikit-learn's routing, and the fields that repeat a class's options."""
    documented_call = inspect.isroutine(member) or inspect.isdatadescriptor(member)
    routing = re.fullmatch(r"set_\w+_request|set_output|get_metadata_routing", name)
    return skip or bool(routing) or not documented_call or type(member).__name__ == "_tuplegetter"


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", _write_pages)
    app.connect("autodoc-process-docstring", _add_inherited_options, priority=400)
    app.connect("autodoc-process-docstring", _escape, priority=600)
    app.connect("autodoc-skip-member", _skip)
    return {"parallel_read_safe": True}
