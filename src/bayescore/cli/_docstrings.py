"""What a docstring says of each parameter, as plain text for ``--help``."""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

_SECTION = re.compile(r"^(?:Other )?Parameters\n-+\n(.*?)(?=^[\w ]+\n-+$|\Z)", re.M | re.S)
_ENTRY = re.compile(r"^(\*?\w+(?:, \w+)*)(?: : (.*))?\n((?:    .*\n)*)", re.M)
_MENTION = re.compile(r":class:`(\w+)`")

# Conventions of the whole library, which a docstring need not repeat.
_COMMON = {
    "random_state": "The seed: the same one gives the same result.",
    "n_jobs": "Threads. The default is every usable core.",
    "verbose": "Show a progress bar.",
    "max_iter": "The most iterations.",
    "n_components": "The number of components.",
    "fit_intercept": "Whether to learn a constant term.",
    "sample_weight": "Frequencies: a weight of 3 counts as three equal rows.",
    "covariates": "The known inputs at each row.",
}


def plain(text: str) -> str:
    return " ".join(re.sub(r":\w+:`|`", "", text).split())


def headline(documented: Any) -> str:
    return plain((inspect.getdoc(documented) or "").partition("\n\n")[0])


def _sources(documented: Any) -> Iterator[Any]:
    """The object, then its bases and the classes of its package to which it refers the reader."""
    yield from getattr(documented, "__mro__", [documented])
    package = import_module(".".join(documented.__module__.split(".")[:2]))
    for name in _MENTION.findall(inspect.getdoc(documented) or ""):
        if hasattr(package, name):
            yield getattr(package, name)
            yield from (
                getattr(package, further)
                for further in _MENTION.findall(inspect.getdoc(getattr(package, name)) or "")
                if hasattr(package, further)
            )


def _entries(documented: Any) -> Iterator[tuple[str, str, str]]:
    for section in _SECTION.findall(f"{inspect.getdoc(documented)}\n"):
        for names, form, body in _ENTRY.findall(section):
            for name in names.split(", "):
                yield name, form.removesuffix(", optional"), plain(body)


@cache
def _all_entries(documented: Any) -> list[tuple[str, str, str]]:
    return [each for source in _sources(documented) for each in _entries(source)]


def describe(documented: Any, name: str, *, with_form: bool = True) -> str:
    """A parameter's meaning, after its choices or its shape if it has them."""
    found = _all_entries(documented)
    forms = [form for key, form, _ in found if key == name]
    usual = _COMMON.get(name, "")
    if name.endswith("_init") and name != "n_init":
        usual = f"The starting value of the {name.removesuffix('_init').replace('_', ' ')}."
    body = next((body for key, _, body in found if key == name and body), usual)
    if with_form and forms and (not body or '"' in forms[0] or "shape" in forms[0]):
        return f"{plain(forms[0])}. {body}".strip()
    return body
