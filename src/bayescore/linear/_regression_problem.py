"""Statistics, read as a small regression with no intercept: targets t = F w + noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.scale import check_scale
from bayescore.linear._regression_design import EPS, RegressionDesign
from bayescore.linear._regression_statistics import Statistics, centred, uncentred

# A learned noise variance stays above this share of the targets' variance.
_NOISE_FLOOR = 1e-12


@dataclass(frozen=True)
class Target:
    """One output. ``noise`` is its given noise variance, or None."""

    values: Vector
    level: float  # its mean, or zero without an intercept
    scale: float
    count: float  # the dimensions that it spans: the rows, less one for an intercept
    noise: float | None

    @property
    def floor(self) -> float:
        return _NOISE_FLOOR * self.scale**2

    def best_noise(self, misfit: Any) -> Any:
        """The noise variance of highest evidence, at fixed ratios of prior to noise variance."""
        if self.noise is not None:
            return self.noise
        if self.count == 0:
            return self.scale**2  # a single row says nothing of the noise
        return np.maximum(misfit / self.count, self.floor)

    def log_evidence(self, log_det: Any, misfit: Any, noise: Any) -> Any:
        """log N(t | 0, noise C), from log det C and the misfit tᵀC⁻¹t."""
        return -(self.count * np.log(2 * np.pi * noise) + log_det + misfit / noise) / 2


@dataclass(frozen=True)
class Problem:
    """F and the outputs. ``centre`` is the columns' mean, or zero without an intercept."""

    design: RegressionDesign
    norms: Vector  # of the design's columns; zero for one that carries nothing
    centre: Vector
    weight: float
    targets: list[Target]


def _check_sizes(sizes: Vector, labels: list[str], n_features: int) -> None:
    """Squares of the columns, of the outputs and of the weights must all stay inside float64."""
    used = np.flatnonzero(sizes[:n_features])
    extremes = used[[np.argmax(sizes[used]), np.argmin(sizes[used])]] if len(used) else used
    for j in extremes:
        check_scale(labels[j], sizes[j])
    for i in n_features + np.flatnonzero(sizes[n_features:]):
        check_scale(labels[i], sizes[i])
        for j in extremes:
            check_scale(f"{labels[j]}, relative to y,", sizes[j] / sizes[i])


def problem_of(total: Statistics, labels: list[str], intercept: bool, noise: Any) -> Problem:
    """``labels`` name the columns of the table, and ``noise`` has an entry for each output."""
    origin, shift, table = centred(total)
    n_features, root_weight = len(labels) - len(noise), np.sqrt(total.weight)
    mean, spreads = origin + shift, table.norms() / root_weight
    spreads[spreads <= 4 * EPS * np.abs(mean)] = 0.0
    sizes, centre = (spreads, mean) if intercept else (np.hypot(spreads, mean), 0 * mean)
    _check_sizes(sizes, labels, n_features)
    table = table if intercept else uncentred(total)
    values: Matrix = table.columns(slice(n_features, None)).T * (sizes[n_features:, None] > 0)
    count = max(total.weight - intercept, 0.0)
    targets = [
        Target(values[i], centre[j], spreads[j] or sizes[j] or 1.0, count, noise[i])
        for i, j in enumerate(range(n_features, len(labels)))
    ]
    norms = sizes[:n_features] * root_weight
    return Problem(table.scaled(np.sign(norms)), norms, centre[:n_features], total.weight, targets)
