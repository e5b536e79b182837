"""A Gaussian distribution given by a sparse precision matrix."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.rows import Rows
from bayescore._core.sparse import Sparse, as_sparse, symmetric
from bayescore._core.validation import (
    Seed,
    as_floats,
    as_generator,
    check_count,
    check_finite,
    per_row,
)
from bayescore._core.workers import blocks
from bayescore.graphical._sparse_cholesky import EPS, Cholesky, elimination_order

_LOG_TWO_PI = math.log(2 * math.pi)
_BLOCK = 16  # rows that share a pass over the matrix or its factor


def _checked_precision(given: Any) -> Sparse:
    matrix = as_sparse("precision", given)
    diagonal = matrix.diagonal()
    matrix = symmetric("precision", matrix, np.sqrt(np.abs(diagonal)))
    for node in np.flatnonzero((diagonal <= 0) & (np.diff(matrix.indptr) > 0))[:1]:
        raise ValueError(
            f"precision is not positive semi-definite: its diagonal has {diagonal[node]} at node "
            f"{node}. Give each node that has neighbours a positive value."
        )
    return matrix


def _per_node(name: str, values: ArrayLike | None, n_nodes: int) -> Vector:
    array = as_floats(name, 0.0 if values is None else values)
    if array.shape not in ((), (n_nodes,)):
        raise ValueError(
            f"{name} must be a number, or one for each of {n_nodes} nodes; got shape {array.shape}."
        )
    check_finite(name, array := np.full(n_nodes, array))
    return array


def _observations(
    values: ArrayLike, nodes: ArrayLike | None, noise_variance: ArrayLike, n_nodes: int
) -> tuple[Indices, Vector, Vector]:
    """The node, value and noise variance of each observation that is not missing."""
    seen = as_floats("values", values, 1)
    check_finite("values", seen, gaps=True)
    where = np.arange(n_nodes) if nodes is None else np.asarray(nodes)
    if where.shape != seen.shape:
        raise ValueError(
            f"values has shape {seen.shape} for nodes of shape {where.shape}. Give one value a "
            "node, with NaN where there is none, or name each value's node in nodes."
        )
    if where.size and where.dtype.kind not in "iu":
        raise ValueError(f"nodes must be integers; got {where.dtype}. Give their indices.")
    for node in where[(where < 0) | (where >= n_nodes)][:1]:
        raise ValueError(f"nodes must be from 0 to {n_nodes - 1}; got {node}.")
    noise, kept = as_floats("noise_variance", noise_variance), ~np.isnan(seen)
    if noise.shape == seen.shape:
        noise = np.where(kept, noise, 0.0)  # a missing value often has a missing variance
    noise = per_row("noise_variance", noise, len(seen), 0.0)
    for value in noise[(noise > 0) & (noise < 1e-300)][:1]:
        raise ValueError(f"noise_variance has {value}, which is too small to invert. Make it 0.")
    return where[kept].astype(np.intp), seen[kept], noise[kept]


def _ignores_level(matrix: Sparse) -> bool:
    """Whether every row sums to zero, to rounding, as a Laplacian's do."""
    rounding = EPS * np.diff(matrix.indptr) * abs(matrix).sum(axis=1)
    return bool((np.abs(matrix.sum(axis=1)) <= rounding).all())


class GaussianRandomField:
    """p(x) ∝ exp(-(x - m)' Q (x - m) / 2 + b' x), for a sparse Q.

    A field never changes: :meth:`condition` returns another. A singular Q is an improper prior,
    which can be conditioned but has no moments, samples or density.

    Parameters
    ----------
    precision : sparse matrix or array of shape (n_nodes, n_nodes)
        Q, which must be symmetric and positive semi-definite.
    mean : float or array of shape (n_nodes,), optional
        m. The default is zero.
    linear : float or array of shape (n_nodes,), optional
        b, which moves the mean to m + Q⁻¹ b.

    Attributes
    ----------
    n_nodes : int
    proper : bool
        False if Q is singular to rounding.
    log_evidence_, evidence_kind_, data_fingerprint_
        The log density of the values that :meth:`condition` was given to make this field, under
        the field that it was called on. None if that one is improper.
    """

    # The factor stays out of vars(), and so out of files. It is computed again on first use.
    __slots__ = ("__dict__", "_factor")
    _factor: Cholesky

    def __init__(
        self, precision: Any, *, mean: ArrayLike | None = None, linear: ArrayLike | None = None
    ) -> None:
        matrix = _checked_precision(precision)
        n = matrix.shape[0]
        origin, pull = _per_node("mean", mean, n), _per_node("linear", linear, n)
        self._adopt(matrix, elimination_order(matrix), np.arange(n), origin, pull)
        self._cholesky().warn_if_imprecise()

    def _adopt(
        self, matrix: Sparse, order: Indices, free: Indices, origin: Vector, pull: Vector
    ) -> None:
        """``matrix`` and ``pull`` cover the free nodes. The others are fixed at their origin."""
        self.n_nodes = len(origin)
        self._arrays = (matrix.data, matrix.indices, matrix.indptr)
        self._order, self._free, self._origin, self._pull = order, free, origin, pull
        self.log_evidence_: float | None = None
        self.evidence_kind_ = "none: the field has not been conditioned on data"
        self.data_fingerprint_: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __repr__(self) -> str:
        return f"<GaussianRandomField of {self.n_nodes:,} nodes, {len(self._free):,} free>"

    def _matrix(self) -> Sparse:
        matrix = sparse.csr_array(self._arrays, shape=(len(self._free),) * 2)
        matrix.check_format()  # the arrays may come from a file
        return matrix

    def _cholesky(self) -> Cholesky:
        if not hasattr(self, "_factor"):
            self._factor = Cholesky(self._matrix(), self._order)
        return self._factor

    @property
    def proper(self) -> bool:
        return self._cholesky().flat is None

    def _definite(self, wanted: str) -> Cholesky:
        if (flat := self._cholesky().flat) is not None:
            raise ValueError(
                f"The field has no {wanted}: its precision is singular to rounding, and leaves "
                f"node {self._free[flat]} undetermined. Condition on values in that node's part "
                "of the graph, or raise the diagonal."
            )
        return self._cholesky()

    def _shift(self, wanted: str) -> Vector:
        """The mean less the origin. Kept apart, a large origin costs no precision."""
        factor, shift = self._definite(wanted), np.zeros(self.n_nodes)
        if self._pull.any():
            with np.errstate(over="ignore", invalid="ignore"):
                shift[self._free] = factor.solve(self._pull)
        if not np.isfinite(shift).all():
            raise ValueError("The field's mean overflows float64. Rescale the values.")
        return shift

    def mean(self) -> Vector:
        """Return each node's mean."""
        return self._origin + self._shift("mean")

    def variance(self) -> Vector:
        """Return each node's exact marginal variance, without any noise of observation."""
        variances = np.zeros(self.n_nodes)
        variances[self._free] = self._definite("variance").inverse_diagonal()
        return variances

    def std(self) -> Vector:
        """Return each node's marginal standard deviation."""
        return np.sqrt(self.variance())

    def log_determinant(self) -> float:
        """Return log det Q, over the nodes that have not been observed exactly."""
        return self._definite("log determinant").log_determinant()

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> Matrix:
        """Return exact, independent draws, one a row."""
        n_samples, generator = check_count("n_samples", n_samples), as_generator(random_state)
        require_memory(n_samples * self.n_nodes, f"{n_samples:,} samples", "Lower n_samples.")
        factor = self._definite("samples")
        draws = np.tile(self.mean(), (n_samples, 1))
        for rows in blocks(n_samples, max(_BLOCK, 65536 // self.n_nodes)):
            white = generator.normal(size=(len(draws[rows]), len(self._free)))
            draws[rows, self._free] += factor.colour(white.T.copy()).T
        return draws

    def _log_peak(self) -> float:
        return (self.log_determinant() - len(self._free) * _LOG_TWO_PI) / 2

    def _log_density(self, gaps: Matrix) -> Vector:
        """At rows that are ``gaps`` from the mean."""
        free = gaps[:, self._free].T
        with np.errstate(over="ignore", invalid="ignore"):
            squares = (free * (self._matrix() @ free)).sum(axis=0)
        # Only overflow makes it other than finite, in a row too far out to have any density.
        return self._log_peak() - np.where(np.isfinite(squares), squares, np.inf) / 2

    def log_density(self, x: ArrayLike) -> Vector | float:
        """Return log p(x) for one value a node, or for each row of such values.

        It is the density of the free nodes, and -inf where x departs from an exact observation.
        """
        points = as_floats("x", x)
        if points.ndim not in (1, 2) or points.shape[-1] != self.n_nodes:
            raise ValueError(
                f"x must have a value for each of {self.n_nodes} nodes, or be rows of those; got "
                f"shape {points.shape}."
            )
        check_finite("x", points)
        table, shift = np.atleast_2d(points), self._shift("density")
        fixed, logs = np.delete(np.arange(self.n_nodes), self._free), np.empty(len(table))
        for rows in blocks(len(table), max(_BLOCK, 65536 // self.n_nodes)):
            gaps = table[rows] - self._origin - shift
            logs[rows] = np.where(gaps[:, fixed].any(axis=1), -np.inf, self._log_density(gaps))
        return logs if points.ndim == 2 else float(logs[0])

    def _origins(self, where: Indices, seen: Vector, noise: Vector) -> tuple[Vector, Vector]:
        """An origin that is as good as this field's, and one near the posterior's mean."""
        matrix, before = self._matrix(), self._origin.copy()
        is_free = np.isin(where, self._free)
        if is_free.any() and _ignores_level(matrix):
            before[self._free] += np.median((seen - before[where])[is_free])
        after, firmness = before.copy(), np.zeros(self.n_nodes)
        firmness[self._free] = matrix.diagonal()
        # A node starts from its best observation, if that says more than its neighbours do.
        with np.errstate(over="ignore"):
            firm = np.flatnonzero(is_free & (noise * firmness[where] < 1))
        firm = firm[np.argsort(noise[firm], kind="stable")]
        best = firm[np.unique(where[firm], return_index=True)[1]]
        after[where[best]] = seen[best]
        for clash in np.flatnonzero((noise == 0) & (after[where] != seen))[:1]:
            raise ValueError(
                f"Node {where[clash]} is observed without noise as both {after[where[clash]]} and "
                f"{seen[clash]}, which is impossible. Give a positive noise_variance."
            )
        return before, after

    def condition(
        self, values: ArrayLike, *, nodes: ArrayLike | None = None, noise_variance: ArrayLike = 0.0
    ) -> Self:
        """Return the field given ``values = x[nodes] + noise``, over the same nodes.

        Parameters
        ----------
        values : array of shape (n_values,)
            NaN is missing, as is a masked value.
        nodes : integer array of shape (n_values,), optional
            They may repeat. The default is every node in turn.
        noise_variance : float or array of shape (n_values,)
            Zero fixes a node at its value.
        """
        where, seen, noise = _observations(values, nodes, noise_variance, self.n_nodes)
        matrix, free, noisy = self._matrix(), self._free, noise > 0
        before, origin = self._origins(where, seen, noise)
        at, gaps, precisions = where[noisy], (seen - origin[where])[noisy], 1 / noise[noisy]
        pull = self._pull - matrix @ (origin - before)[free]
        pull += np.bincount(at, gaps * precisions, self.n_nodes)[free]
        added = np.bincount(at, precisions, self.n_nodes)[free].astype(np.float64)
        kept = ~np.isin(free, where[~noisy])
        matrix = sparse.csr_array(matrix + sparse.diags_array(added)) if len(free) else matrix
        # Removing nodes adds no fill, so the order still serves.
        order = (np.cumsum(kept) - 1)[self._order[kept[self._order]]]
        field = object.__new__(type(self))
        field._adopt(matrix[kept][:, kept], order, free[kept], origin, pull[kept])
        field._cholesky().warn_if_imprecise()
        # The nodes are the inputs, so the evidence compares with a regression's of these values.
        rows = Rows(np.empty((len(seen), 0)), seen, np.ones(len(seen)), noise)
        field.data_fingerprint_ = rows.fingerprint()
        field.evidence_kind_ = "none: the prior is improper"
        if self.proper and field.proper:
            # p(values) = p(x) p(values | x) / p(x | values), here at the posterior's mean.
            shift = field._shift("mean")
            prior = self._log_density((origin - before + shift - self._shift("mean"))[None])[0]
            with np.errstate(over="ignore"):
                misfit = np.square((gaps - shift[at]) * np.sqrt(precisions)).sum()
            likelihood = (np.log(precisions).sum() - len(at) * _LOG_TWO_PI - misfit) / 2
            field.log_evidence_ = float(prior + likelihood - field._log_peak())
            field.evidence_kind_ = "exact"
        return field
