"""The elimination order and the Cholesky factor of a sparse symmetric matrix."""

import warnings

import numpy as np
from scipy import sparse
from scipy.linalg import LinAlgWarning
from scipy.sparse.linalg import spilu

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import memory_limit, require_memory
from bayescore._core.sparse import Sparse, entry_rows
from bayescore._core.workers import workers
from bayescore._native import supernodal

EPS = float(np.finfo(float).eps)
_REMEDY = "Use a graph with fewer long-range edges, or fewer nodes."


def elimination_order(matrix: Sparse) -> Indices:
    """SuperLU's multiple minimum degree order. Hubs would make that quadratic, and go last."""
    is_hub = np.diff(matrix.indptr) > 16 + 10 * np.sqrt(matrix.shape[0])
    rest = np.flatnonzero(~is_hub)
    if len(rest) > 1:
        pattern = matrix[rest][:, rest]
        pattern.data[:] = 1.0
        pattern = sparse.csc_array(pattern + sparse.diags_array(np.full(len(rest), 1e12)))
        pattern.indices, pattern.indptr = pattern.indices.astype("i"), pattern.indptr.astype("i")
        # SciPy gives an order only with a factor, so ask for one that drops every entry.
        options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
        found = spilu(pattern, drop_tol=1, fill_factor=1, diag_pivot_thresh=0, **options)
        rest = rest[np.argsort(found.perm_c)]
    return np.concatenate([rest, np.flatnonzero(is_hub)])


def _planned(matrix: Sparse) -> supernodal.Factor:
    limit = memory_limit() / 8
    factor = supernodal.Factor(matrix.indptr, matrix.indices, limit)
    job = f"The Cholesky factor of {matrix.shape[0]:,} nodes"
    require_memory(factor.size, job + (", in part," if factor.size > limit else ""), _REMEDY)
    return factor


def solve_laplacian(weights: Sparse, leaks: Vector, sides: Matrix) -> Matrix | None:
    """Solve (diag(leaks + weights 1) - weights) x = sides, or return None if a pivot underflows.

    Nothing is subtracted, so non-negative sides give full precision however the weights vary.
    """
    order = elimination_order(weights)
    matrix = weights[order][:, order]
    factor, solved = _planned(matrix), np.ascontiguousarray(sides[order])
    if factor.factorize(-matrix.data, 0.0, leaks[order]) >= 0:
        return None
    factor.solve(solved, False)
    factor.solve(solved, True)
    return solved[np.argsort(order)]


class Cholesky:
    """The factor of a precision Q, scaled to a unit diagonal so that no test depends on units.

    If Q is singular to rounding, ``flat`` is a node that it leaves undetermined, and the methods
    must not be used. If it is indefinite, the constructor raises.
    """

    def __init__(self, precision: Sparse, order: Indices) -> None:
        matrix = precision[order][:, order]
        diagonal = matrix.diagonal()
        self._order, self._places = order, np.argsort(order)
        self._scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
        with np.errstate(over="ignore"):
            data = matrix.data * self._scale[entry_rows(matrix)] * self._scale[matrix.indices]
        rounding = EPS * (32 + np.diff(matrix.indptr).max(initial=0))
        self._factor, self.smallest = _planned(matrix), 0.0
        with workers(1):
            column = self._factor.factorize(data)
            if column < 0:
                self.smallest, weakest = self._smallest_eigenvalue()
                column = weakest if self.smallest <= rounding else -1
            elif (negative := self._factor.factorize(data, 100 * rounding)) >= 0:
                raise ValueError(
                    f"precision is not positive semi-definite: elimination fails at node "
                    f"{order[negative]}. Check its signs, build it in float64, or raise its "
                    "diagonal."
                )
        self.flat = None if column < 0 else int(order[column])

    def _smallest_eigenvalue(self) -> tuple[float, int]:
        """By inverse iteration, with its vector's largest place. Pivots can hide a singularity."""
        if not len(self._order):
            return 1.0, -1
        vector, length = np.random.default_rng(0).normal(size=(len(self._order), 1)), 1.0
        for _ in range(3):
            vector /= length
            self._factor.solve(vector, False)
            self._factor.solve(vector, True)
            if not (length := float(np.abs(vector).max())) < 1e100:
                break
        return 1 / length if length < 1e100 else 0.0, int(np.abs(vector).argmax())

    def warn_if_imprecise(self) -> None:
        if self.flat is None and 1e-4 * self.smallest < EPS:
            warnings.warn(
                f"The precision is nearly singular, so answers may have relative errors of "
                f"{EPS / self.smallest:.0e}. Raise its diagonal, or observe more nodes.",
                LinAlgWarning,
                stacklevel=3,
            )

    def log_determinant(self) -> float:
        return 2 * float(np.log(self._factor.diagonal()).sum() - np.log(self._scale).sum())

    def solve(self, side: Vector) -> Vector:
        """Return Q⁻¹ side."""
        scaled = (side[self._order] * self._scale)[:, None].copy()
        self._factor.solve(scaled, False)
        return self.colour(scaled)[:, 0]

    def colour(self, white: Matrix) -> Matrix:
        """Turn columns of covariance I, which are overwritten, into columns of covariance Q⁻¹."""
        self._factor.solve(white, True)
        return (white * self._scale[:, None])[self._places]

    def inverse_diagonal(self) -> Vector:
        size = 2 * self._factor.size + self._factor.tallest**2
        require_memory(size, "Finding the variances", "Estimate them from sample().")
        with workers(1):
            return (self._factor.inverse_diagonal() * self._scale * self._scale)[self._places]
