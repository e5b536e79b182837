"""The rows of a regression problem: inputs with their targets, weights and known noise."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import column_or_1d

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.inputs import check_inputs
from bayescore._core.text import stacked
from bayescore._core.validation import (
    as_floats,
    check_finite,
    per_row,
    require_one_a_row,
    require_target,
    require_weight,
    unmasked,
)

#: What is learned from a sample of the rows is learned from all of a table of up to this many.
SAMPLE_ROWS = 2**17


@dataclass(frozen=True)
class Rows:
    """Inputs and targets, with each row's frequency and known noise variance."""

    X: Matrix
    y: Vector
    weight: Vector
    noise: Vector

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: slice | Indices) -> Self:
        return type(self)(self.X[which], self.y[which], self.weight[which], self.noise[which])

    def followed_by(self, other: Self) -> Self:
        inputs, *rest = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(stacked(*inputs), *map(np.concatenate, rest))

    def centred(self, intercept: float) -> Self:
        return replace(self, y=self.y - intercept)

    def sample(self, size: int, generator: np.random.Generator) -> Self:
        """At most ``size`` rows, drawn without replacement."""
        return self if size >= len(self) else self[sample_indices(len(self), size, generator)]

    def fingerprint(self) -> str:
        """A digest of what the evidence is a density of. Models may differ in their inputs."""
        return digest([self.y, self.weight])


def digest(parts: Iterable[np.ndarray]) -> str:
    """Of the numbers in order, however they are cut into parts."""
    state = hashlib.sha256()
    for part in parts:
        # Adding zero makes -0.0 and 0.0 the same bytes.
        state.update(np.ascontiguousarray(part + 0.0, "<f8").data)
    return state.hexdigest()


def sample_indices(n_rows: int, size: int, generator: np.random.Generator) -> Indices:
    if size >= n_rows:
        return np.arange(n_rows)
    if n_rows <= max(4 * size, SAMPLE_ROWS):
        return np.sort(generator.choice(n_rows, size, replace=False))
    # NumPy would shuffle the numbers of all the rows.
    picked = np.empty(0, np.intp)
    while len(picked) < size:
        picked = np.union1d(picked, generator.integers(n_rows, size=size - len(picked)))
    return picked


def check_targets(
    estimator: Any, y: ArrayLike | None, n_rows: int, *, gaps: bool = False
) -> Vector:
    require_target(estimator, y)
    targets = as_floats("y", column_or_1d(unmasked(y), warn=True))
    require_one_a_row(targets, n_rows)
    check_finite("y", targets, gaps=gaps)
    return targets


def check_rows(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    row_noise_variance: ArrayLike | None,
    *,
    reset: bool,
) -> tuple[Rows, Indices]:
    """The rows of positive weight, and their indices in ``X``."""
    inputs = check_inputs(estimator, X, reset=reset)
    rows = Rows(
        inputs,
        check_targets(estimator, y, len(inputs)),
        per_row("sample_weight", sample_weight, len(inputs), 1.0),
        per_row("row_noise_variance", row_noise_variance, len(inputs), 0.0),
    )
    kept = np.flatnonzero(rows.weight)
    require_weight(len(kept))
    return (rows if len(kept) == len(rows) else rows[kept]), kept
