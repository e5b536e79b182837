"""An estimate of a CRF's Hessian that is cheap to solve with."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, solve_triangular
from scipy.sparse import csr_array

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.workers import blocks
from bayescore.graphical._crf_likelihood import Problem

Mask = NDArray[np.bool_]

# Overlapping indicators leave directions that only the prior curves. The whole diagonal starves
# those, and on text takes twice the iterations of this power of it.
_POWER = 0.4
MOST_DENSE, _MOST_SPARSE = 512, 16  # features in the block
_WIDEST_BLOCK = 256  # weights
_ROWS = 2048


def block_features(problem: Problem, most_dense: int) -> Indices:
    """The commonest real features, with the indicators that most rows have. Else none."""
    X = problem.X
    counts = np.bincount(X.indices[X.data != 0], minlength=X.shape[1])
    real = np.bincount(X.indices[(X.data != 0) & (X.data != 1)], minlength=X.shape[1]) > 0
    order = np.argsort(-counts, kind="stable")
    order = order[np.diff(problem.first)[order] > 0]  # min_freq may leave a feature no weight
    dense = counts[order] > X.shape[0] / 2
    chosen = np.concatenate([order[dense][:most_dense], order[real[order] & ~dense][:_MOST_SPARSE]])
    return chosen if real[chosen].any() else chosen[:0]


def _weighted(columns: csr_array, frequency: Vector, rows: slice) -> Matrix:
    return columns[rows].toarray() * np.sqrt(frequency[rows, None])


def block_root(columns: csr_array, frequency: Vector, ridge: Vector) -> Matrix:
    """A triangle R for which R'R is the columns' weighted products plus ``ridge``."""
    root = np.diag(np.sqrt(ridge))
    for rows in blocks(columns.shape[0], _ROWS):
        root = np.asarray(np.linalg.qr(np.vstack([root, _weighted(columns, frequency, rows)]), "r"))
    return root


class Preconditioner:
    """A diagonal, and over the real features the Hessian that independent positions would have.

    That block undoes features that are correlated, heavy-tailed or far from zero. It is held in
    whitened coordinates, as a column of timestamps has a condition number near 1e9 before squaring.
    """

    def __init__(self, problem: Problem, precision: Vector, most_dense: int) -> None:
        X, n, frequency = problem.X, problem.n_labels, problem.row_frequency
        squares = csr_array((np.square(X.data), X.indices, X.indptr), X.shape).T @ frequency / n
        counts = np.concatenate([squares[problem.pair_features], problem.steps[problem.allowed]])
        self._diagonal = (counts + precision + 1e-3 * frequency.min()) ** _POWER
        self._frequency, features = frequency, block_features(problem, most_dense)
        self._columns, size = X[:, features], len(features)
        # Where each label's weight for each of these features lies, or -1.
        self._places = np.full((n, size), -1)
        for j, feature in enumerate(features):
            pairs = np.arange(*problem.first[feature : feature + 2])
            self._places[problem.pair_labels[pairs], j] = pairs
        #: The weights in the block.
        self.coupled = self._places[self._places >= 0]
        self._groups = blocks(n, max(_WIDEST_BLOCK // size, 1)) if size else []
        #: Iterations that cost about as much as a refresh.
        self.period = max(10, n * size * max(min(n * size, _WIDEST_BLOCK), size) // 10_000)
        if size:
            # With more features than rows, whitening must not blow up the empty directions.
            ridge = (1e-24 if size < X.shape[0] else 1e-8) * squares[features]
            ridge += precision[problem.first[features]]
            self._root = block_root(self._columns, frequency / n, ridge)
            prior = self._whiten(np.diag(np.sqrt(ridge)))
            self._prior = prior.T @ prior

    def _whiten(self, rows: Matrix) -> Matrix:
        return solve_triangular(self._root, rows.T, trans="T").T

    def refresh(self, marginals: Matrix) -> None:
        """Take the block's curvature from these probabilities of each label at each row."""
        if not self._groups:
            return
        n, size = self._places.shape
        # Probabilities of 0 and 1 leave no curvature, so a little is added.
        floor = self._prior + 1e-8 * np.eye(size)
        self._hessians = [
            np.kron(np.eye(group.stop - group.start), floor) for group in self._groups
        ]
        for rows in blocks(len(marginals), _ROWS):
            white = self._whiten(_weighted(self._columns, self._frequency, rows))
            for group, hessian in zip(self._groups, self._hessians, strict=True):
                spread = (marginals[rows, group, None] * white[:, None]).reshape(len(white), -1)
                hessian -= spread.T @ spread
                for own in blocks(len(hessian), size):
                    hessian[own, own] += spread[:, own].T @ white
        if len(self._groups) == 1:
            # Moving all labels' weights alike changes nothing. Keep rounding from going far there.
            mean = np.einsum("kikj->ij", self._hessians[0].reshape(n, size, n, size)) / n
            self._hessians[0] += np.kron(np.full((n, n), 1e-4 / n), mean)
        # On a par with the diagonal's entry for a feature that every row has.
        total = self._frequency.sum()
        variance = total - np.einsum("t,tk,tk->", self._frequency, marginals, marginals)
        self._gain = (total / n) ** (1 - _POWER) * max(variance / total, 0.01)
        self._used: Mask | None = None

    def _factorize(self, used: Mask) -> None:
        """For each group of labels, F such that F.T @ F is the inverse over the used weights."""
        self._used, self._factors = used, []
        for group, hessian in zip(self._groups, self._hessians, strict=True):
            parts = [np.linalg.qr(self._root[:, mask]) for mask in used[group]]
            basis, root = (block_diag(*side) for side in zip(*parts, strict=True))
            if len(root):
                values, vectors = np.linalg.eigh(basis.T @ hessian @ basis)
                factor = solve_triangular(root, vectors / np.sqrt(np.maximum(values, 1e-8))).T
                self._factors.append((self._places[group][used[group]], factor))

    def __call__(self, vector: Vector, free: Mask | None) -> Vector:
        """Solve for the weights that are ``free`` to move. None is all of them."""
        result = vector / self._diagonal
        if self._groups:
            used = (self._places >= 0) & (True if free is None else free[self._places])
            if self._used is None or (used != self._used).any():
                self._factorize(used)
            for places, factor in self._factors:
                result[places] = self._gain * (factor @ vector[places]) @ factor
        return result

    def project(self, point: Vector, orthant: Vector) -> None:
        """Zero the weights that have left the orthant. In the block, the others make up for it."""
        for places, factor in self._factors if self._groups else ():
            start, held = point[places], np.zeros(len(places), bool)
            while (crossed := point[places] * orthant[places] < 0).any():
                held |= crossed
                move = np.linalg.lstsq(factor[:, held].T, -start[held])[0] @ factor
                point[places] = np.where(held, 0, start + move)
        point[point * orthant <= 0] = 0
