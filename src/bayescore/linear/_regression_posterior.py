"""The weights' posterior, worked out in the smaller of the rows and the columns.

Variances here are ratios to the noise variance. With prior ratios D, the targets have the
covariance C = I + F D Fᵀ, and the weights (D⁻¹ + FᵀF)⁻¹ = D − D Fᵀ C⁻¹ F D.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore.linear._regression_design import RegressionDesign, triangle


class Solution(NamedTuple):
    """The posterior mean, log det C and tᵀC⁻¹t, with a root that gives the covariance.

    In the columns, root rootᵀ is the covariance of the ``active`` weights, and the others are
    zero. In the rows, ``active`` is None and root rootᵀ is C⁻¹ on the range of F.
    """

    coef: Vector
    log_det: float
    misfit: float
    root: Matrix
    active: Indices | None

    def determined(self, design: RegressionDesign, ratios: Vector) -> Vector:
        """The share of each weight's prior variance that the data remove."""
        if self.active is None:
            return ratios * design.projected_squares(self.root)
        shares = np.zeros(len(ratios))
        shares[self.active] = 1 - (self.root**2).sum(axis=1) / ratios[self.active]
        return shares


def penalised_triangle(columns: Matrix, prior_root: Matrix) -> Matrix:
    """The square R of the columns, with a root of the first ones' prior precision as more rows."""
    (n_rows, width), size = columns.shape, len(prior_root)
    stacked = np.zeros((max(n_rows + size, width), width), order="F")
    stacked[:n_rows], stacked[n_rows : n_rows + size, :size] = columns, prior_root
    return triangle(stacked)


def solve_in_columns(
    design: RegressionDesign, values: Vector, active: Indices, prior_root: Matrix
) -> Solution:
    """Under the prior precision UᵀU, for an upper triangular ``prior_root`` U."""
    factor = penalised_triangle(np.column_stack([design.columns(active), values]), prior_root)
    coef, upper = np.zeros(design.shape[1]), factor[:-1, :-1]
    coef[active] = solve_triangular(upper, factor[:-1, -1])
    log_det = 2 * np.log(np.abs(upper.diagonal()) / prior_root.diagonal()).sum()
    root = solve_triangular(upper, np.eye(len(active)))
    return Solution(coef, log_det, factor[-1, -1] ** 2, root, active)


def split(vectors: Matrix, values: Vector) -> tuple[Vector, float]:
    """The coordinates of ``values`` along orthonormal vectors, and the squared length left."""
    along = vectors.T @ values
    return along, float(((values - vectors @ along) ** 2).sum())


def solve(design: RegressionDesign, values: Vector, ratios: Vector) -> Solution:
    """Under independent priors on the weights."""
    active = np.flatnonzero(ratios)
    if len(active) <= design.shape[0]:
        return solve_in_columns(design, values, active, np.diag(ratios[active] ** -0.5))
    vectors, eigenvalues = design.scaled(np.sqrt(ratios)).spectrum()
    along, rest = split(vectors, values)
    shrunk = along / (1 + eigenvalues)
    coef = ratios * design.transpose_times(vectors @ shrunk)
    root = vectors / np.sqrt(1 + eigenvalues)
    return Solution(coef, np.log1p(eigenvalues).sum(), float(along @ shrunk) + rest, root, None)


@dataclass(frozen=True)
class RegressionPosterior:
    """Of one output: level + (x − centre) @ coef, where the level is independent of the weights.

    ``root`` and ``active`` are a :class:`Solution`'s. With a finite ``df``, variances are the
    squared scales of Student's t.
    """

    coef: Vector
    root: Matrix
    active: Indices | None
    ratios: Vector
    level: float
    level_variance: float
    noise: float
    df: float

    def variances(self, gaps: Matrix, design: RegressionDesign | None) -> Vector:
        """Of the function, at rows less the centre."""
        if self.active is not None:
            whitened = (
                gaps if len(self.root) == gaps.shape[1] else gaps[:, self.active]
            ) @ self.root
            shares = np.einsum("ij,ij->i", whitened, whitened)
        else:
            assert design is not None
            spread = gaps * self.ratios
            explained = ((self.root.T @ design.times(spread.T)) ** 2).sum(axis=0)
            shares = np.maximum(np.einsum("ij,ij->i", gaps, spread) - explained, 0)
        return self.noise * shares + self.level_variance

    def covariance(self, design: RegressionDesign | None) -> Matrix:
        """Of the weights."""
        if self.active is not None:
            shares = np.zeros((len(self.coef),) * 2)
            shares[np.ix_(self.active, self.active)] = self.root @ self.root.T
        else:
            assert design is not None
            explained = design.transpose_times(self.root) * self.ratios[:, None]
            shares = -(explained @ explained.T)
            np.fill_diagonal(shares, np.maximum(self.ratios + shares.diagonal(), 0))
        shares *= self.noise
        return shares


class Outcome(NamedTuple):
    """The fit of one output. ``history`` ends at its log evidence, and is empty if it has none."""

    posterior: RegressionPosterior
    prior_variance: Vector
    history: list[float]
    converged: bool = True
