"""The native evaluator of a log density: the functions it takes and the parts it gives."""

from typing import Any

import numpy as np
from scipy import LowLevelCallable

from bayescore._core.arrays import Matrix, Vector
from bayescore._native import density as native

Density = native.Density

# The columns of a point's parts, as in _native/sampling.pxd.
BASE, TEMPERED, PLAIN, PARTS = range(4)


def native_function(
    name: str, source: Any, size: int, vectorized: bool, paired: bool = False
) -> native.Function:
    if isinstance(source, LowLevelCallable):
        slope = name == "gradient"
        allowed = [each for each in native.SIGNATURES if each.startswith("void") == slope]
        if source.signature not in allowed:
            raise ValueError(
                f"{name} must have a signature among {allowed}; got {source.signature!r}."
            )
        return native.Function(name, tuple.__getitem__(source, 0), size, False, False, source)
    if not callable(source):
        raise TypeError(
            f"{name} must be a callable or a scipy.LowLevelCallable; got {source!r:.200}."
        )
    return native.Function(name, source, size, vectorized, paired)


def total(parts: Matrix, beta: float | Vector = 1.0) -> Vector:
    """The log density of unconstrained points, at an inverse temperature."""
    if isinstance(beta, float) and beta:
        return parts[..., BASE] + beta * parts[..., TEMPERED]
    return parts[..., BASE] + beta * np.where(np.equal(beta, 0), 0.0, parts[..., TEMPERED])
