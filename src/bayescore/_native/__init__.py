"""The compiled loops. ``from bayescore._native import dense`` gives this processor's build."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from bayescore._native.cpu import runs_avx2

AVAILABLE_BUILDS = ("baseline", "avx2") if runs_avx2() else ("baseline",)
BUILD = os.environ.get("BAYESCORE_SIMD", "").strip().lower() or AVAILABLE_BUILDS[-1]
if BUILD not in AVAILABLE_BUILDS:
    raise ImportError(
        f"BAYESCORE_SIMD={BUILD!r} cannot run here; unset it or choose from {AVAILABLE_BUILDS}."
    )


def __getattr__(name: str) -> ModuleType:
    path = f"{__name__}.{BUILD}.{name}"
    if not name.isidentifier() or name.startswith("_") or find_spec(path) is None:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(path)
    # One neutral name, so that nothing outside this file depends on the build.
    sys.modules[f"{__name__}.{name}"] = globals()[name] = module
    return module
