"""Bayesian machine learning with a compiled core. Subpackages load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayescore import (
        batch,
        datasets,
        decision,
        distributions,
        evidence,
        forecast,
        generative,
        gp,
        graphical,
        hmm,
        inference,
        io,
        kernels,
        latent,
        linalg,
        linear,
        mcmc,
        mixture,
        plot,
        selection,
        signal,
        statespace,
    )
    from bayescore._core.archive import load, save
    from bayescore._core.config import __version__, show_config

__all__ = [
    "__version__",
    "batch",
    "datasets",
    "decision",
    "distributions",
    "evidence",
    "forecast",
    "generative",
    "gp",
    "graphical",
    "hmm",
    "inference",
    "io",
    "kernels",
    "latent",
    "linalg",
    "linear",
    "load",
    "mcmc",
    "mixture",
    "plot",
    "save",
    "selection",
    "show_config",
    "signal",
    "statespace",
]

_HOMES = {"load": "archive", "save": "archive", "show_config": "config", "__version__": "config"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"bayescore._core.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"bayescore.{name}")
    raise AttributeError(f"module 'bayescore' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
