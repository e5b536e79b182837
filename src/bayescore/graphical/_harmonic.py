"""Semi-supervised classification by harmonic functions on a graph."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from threadpoolctl import ThreadpoolController

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.estimator import all_or_nothing
from bayescore._core.inputs import check_inputs
from bayescore._core.labels import as_labels, check_class_prior, known_places
from bayescore._core.memory import require_memory
from bayescore._core.scoring import total_of_rows
from bayescore._core.sparse import Sparse, as_sparse, entry_place, entry_rows, symmetric
from bayescore._core.validation import (
    check_choice,
    check_count,
    is_gap,
    require_one_a_row,
    row_weights,
    unmasked,
)
from bayescore._core.workers import blocks, workers
from bayescore.graphical._harmonic_solver import harmonic, normalized
from bayescore.inference._classifier import Classifier

_FARTHEST = 1e100  # in spreads, so that squared distances stay finite


@cache
def _openmp() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def _gaps_marked(y: ArrayLike) -> np.ndarray:
    """With -1 for NaN, None and the like."""
    labels = np.asarray(unmasked(y))
    if labels.dtype.kind == "U" and not isinstance(y, np.ndarray):
        labels = np.array(y, object)  # or NaN among strings would be a class, "nan"
    if labels.dtype.kind not in "fO":
        return labels
    if labels.dtype.kind == "f":
        return np.where(np.isnan(labels), -1, labels)
    gaps = [is_gap(label) for label in labels.flat]
    return np.where(np.reshape(gaps, labels.shape), -1, labels)


def _labels(estimator: Any, y: ArrayLike | None, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The labels, and which rows have one."""
    labels = as_labels(estimator, None if y is None else _gaps_marked(y))
    require_one_a_row(labels, n_rows)
    # NumPy turns the -1 in a list of strings into a string.
    marks = {"O": (-1, "-1"), "U": ("-1",), "S": (b"-1",)}.get(labels.dtype.kind, (-1,))
    return labels, np.logical_and.reduce([labels != mark for mark in marks])


def _codes(estimator: Any, y: ArrayLike | None, weights: Vector) -> Indices:
    """Set ``classes_``, and return each row's place there, or -1."""
    labels, known = _labels(estimator, y, len(weights))
    known &= weights > 0
    given = labels[known]
    if given.dtype == object and len({isinstance(label, str) for label in given}) == 1:
        given = np.array(given.tolist())
    if len(given):
        check_classification_targets(given)
    codes = np.full(len(labels), -1)
    estimator.classes_, codes[known] = np.unique(given, return_inverse=True)
    if len(estimator.classes_) < 2:
        found = f"only one class, {given[0]}" if len(given) else "no class"
        raise ValueError(f"y has {found}, as -1 means unlabelled. Label rows of two or more.")
    return codes


def _similarities(estimator: Any, X: Any, *, reset: bool) -> Sparse:
    """Non-negative weights of edges to the nodes of the fit."""
    graph = as_sparse("X", X)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    for entry in np.flatnonzero(graph.data < 0)[:1]:
        raise ValueError(
            f"Negative values in data: X has {graph.data[entry]} at {entry_place(graph, entry)}. "
            "Give similarities, with zero for no edge."
        )
    return graph


def _ignorance(count: int, total: int, remedy: str) -> None:
    if count:
        warnings.warn(
            f"{count:,} of {total:,} rows have no path to a labelled row, and get the classes' "
            f"shares of the labels as their probabilities. {remedy}",
            UserWarning,
            stacklevel=3,
        )


@dataclass(eq=False, repr=False, kw_only=True)
class HarmonicClassifier(Classifier):
    """Labels spread over a graph: each unlabelled row's probabilities average its neighbours'.

    They are the mean of the Gaussian field whose precision is the graph's Laplacian, given the
    labelled rows. In ``y``, -1, NaN or None means unlabelled.

    Parameters
    ----------
    graph : "neighbors" or "precomputed"
        Join each row to its nearest neighbours, or read X as a symmetric matrix of non-negative
        similarities, sparse or dense. New rows are then similarities to the rows of the fit.
    n_neighbors : int
    standardize : bool
        Measure each column in units of the range of its central 90%. Turn it off if the columns
        share a unit, as pixels do.
    class_prior : "uniform", "labels" or array of shape (n_classes,), optional
        Class mass normalisation: scale each class's values until their total over the unlabelled
        rows is in these proportions. "labels" takes the labels' own, with one more of each.
    n_jobs : int, optional
        Threads for the search for neighbours.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    label_distributions_ : array of shape (n_rows, n_classes)
    reached_ : boolean array of shape (n_rows,)
        Whether a path leads from the row to a label. If not, its probabilities are the classes'
        shares of the labels.
    transduction_ : array of shape (n_rows,)
        Each row's most probable class, and -1 where it is not reached.
    log_evidence_, evidence_kind_
        None, and the reason.
    """

    graph: str = "neighbors"
    n_neighbors: int = 10
    standardize: bool = True
    class_prior: str | ArrayLike | None = None
    n_jobs: int | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        given = tags.input_tags
        given.pairwise = given.sparse = given.positive_only = self.graph == "precomputed"
        return tags

    def _scaled(self, rows: Matrix) -> Matrix:
        with np.errstate(over="ignore"):
            return np.clip((rows - self._centre) / self._spread, -_FARTHEST, _FARTHEST)

    def _measure(self, rows: Matrix, weights: Vector) -> None:
        """Set the columns' centres and spreads, from quantiles, which outliers do not move."""
        levels, options = [0, 0.05, 0.5, 0.95, 1], {"method": "inverted_cdf", "weights": weights}
        marks = [np.quantile(column, levels, **options) for column in rows.T]  # type: ignore[call-overload]
        least, low, self._centre, high, most = np.array(marks).T.copy()
        rounding = 4 * np.finfo(float).eps * np.abs(self._centre)
        spread = np.where(high - low > rounding, high - low, most - least)
        # A constant column says nothing of which rows are near.
        self._spread = np.where(
            spread > rounding, spread if self.standardize else spread.max(), np.inf
        )

    def _edges(self, points: Matrix | None) -> tuple[Sparse, Indices]:
        """Edges to the nearest nodes from these points, or else from the nodes themselves.

        Also the node that each point coincides with, or -1.
        """
        nodes, own = self._nodes, points is None
        sources = nodes if points is None else points
        k, same = min(self._n_neighbors, len(nodes) - own), np.full(len(sources), -1)
        if not k:
            return sparse.csr_array((1, 1)), same
        require_memory(
            8 * k * len(sources), f"A graph of {len(sources):,} rows", "Lower n_neighbors."
        )
        search = NearestNeighbors(n_neighbors=k + own, n_jobs=1).fit(nodes)
        nearest, weights = np.empty((len(sources), k), np.intp), np.empty((len(sources), k))

        def fill(rows: slice) -> None:
            # Each thread has its own limit. OpenMP's threads would make a later fork hang.
            with _openmp().limit(limits=1):
                found = search.kneighbors(sources[rows], return_distance=False)
            # The search may square before it subtracts, and so never finds a distance of zero.
            squares = np.square(nodes[found] - sources[rows, None]).sum(axis=2)
            ranks = np.argsort(squares, axis=1, kind="stable")[:, int(own) :]
            nearest[rows], squares = (np.take_along_axis(a, ranks, 1) for a in (found, squares))
            weights[rows] = np.exp(-4 * squares / np.maximum(squares[:, -1:], np.finfo(float).tiny))
            same[rows] = np.where(squares[:, 0] == 0, nearest[rows, 0], -1)

        with workers(self.n_jobs) as pool:
            pool.each(fill, blocks(len(sources), min(2**21 // (k * nodes.shape[1]) + 1, 1024)))
        arrays = weights.ravel(), nearest.ravel(), np.arange(len(sources) + 1) * k
        return sparse.csr_array(arrays, shape=(len(sources), len(nodes))), same

    def _averages(self, edges: Sparse) -> tuple[Matrix, np.ndarray]:
        """Each row's average over the nodes that a label reaches, and whether it has any."""
        rows, largest = entry_rows(edges), np.zeros(edges.shape[0])
        weights = edges.data * self._votes[edges.indices]
        np.maximum.at(largest, rows, weights)
        weights /= np.where(largest > 0, largest, 1)[rows]
        sums = sparse.csr_array((weights, edges.indices, edges.indptr), edges.shape) @ self._values
        sums[largest == 0] = self._shares
        return sums / sums.sum(axis=1, keepdims=True), largest > 0

    def _extend(self, table: Any) -> tuple[Matrix, np.ndarray]:
        if sparse.issparse(table):
            return self._averages(table)
        edges, same = self._edges(self._scaled(table))
        values, reached = self._averages(edges)
        known = same >= 0
        values[known], reached[known] = self._values[same[known]], self._votes[same[known]] > 0
        return values, reached

    def _graph(self, table: Any, weights: Vector) -> tuple[Sparse, Indices]:
        """The graph, and the node of each row that has weight."""
        self._precomputed, self._n_neighbors = sparse.issparse(table), self.n_neighbors
        if self._precomputed:
            return symmetric("X", table), np.flatnonzero(weights)
        rows = table[weights > 0]
        self._measure(rows, weights[weights > 0])
        # Copies of a row are one node: otherwise they would be each other's only neighbours.
        self._nodes, nodes = np.unique(self._scaled(rows) + 0.0, axis=0, return_inverse=True)
        edges = self._edges(None)[0]
        return sparse.csr_array(edges + edges.T), nodes.ravel()

    def _proportions(self, counts: Vector) -> Vector:
        """Those that ``class_prior`` asks for, up to a factor."""
        if isinstance(self.class_prior, str):
            check_choice("class_prior", self.class_prior, ("uniform", "labels"))
            return counts + 1 if self.class_prior == "labels" else np.ones(len(counts))
        return check_class_prior(self.class_prior, self.classes_)

    def _spread_labels(
        self, graph: Sparse, nodes: Indices, codes: Indices, weights: Vector
    ) -> None:
        masses = np.bincount(nodes, weights / weights.max(), graph.shape[0]).astype(float)
        masses /= masses.max()
        counts = np.zeros((graph.shape[0], len(self.classes_)))
        np.add.at(counts, (nodes[codes >= 0], codes[codes >= 0]), weights[codes >= 0])
        wanted = None if self.class_prior is None else self._proportions(counts.sum(axis=0))
        rows = entry_rows(graph)
        graph.data[rows == graph.indices] = 0
        graph.data /= graph.data.max(initial=0) or 1.0
        graph.data *= masses[rows] * masses[graph.indices]
        graph.eliminate_zeros()
        with workers(1):
            self._values, reached = harmonic(graph, counts)
        if wanted is not None and (free := reached & ~counts.any(axis=1)).any():
            self._values[free] = normalized(self._values[free], masses[free], wanted)
        self._votes, self._shares = masses * reached, counts.sum(axis=0) / counts.sum()

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Label the rows where y is -1. ``sample_weight`` says how many times each was seen."""
        check_choice("graph", self.graph, ("neighbors", "precomputed"))
        check_choice("standardize", self.standardize, (True, False))
        check_count("n_neighbors", self.n_neighbors)
        with all_or_nothing(self):
            read = _similarities if self.graph == "precomputed" else check_inputs
            table: Any = read(self, X, reset=True)
            weights = row_weights(sample_weight, table.shape[0])
            kept = weights > 0
            codes, left_out = _codes(self, y, weights), table[~kept]
            graph, nodes = self._graph(table, weights)
            self._spread_labels(graph, nodes, codes[kept], weights[kept])
            values, reached = np.empty((len(kept), len(self.classes_))), np.empty(len(kept), bool)
            values[kept], reached[kept] = self._values[nodes], self._votes[nodes] > 0
            if not kept.all():
                values[~kept], reached[~kept] = self._extend(left_out)
            self.label_distributions_, self.reached_ = values, reached
            self.transduction_ = self.classes_[values.argmax(axis=1)]
            if not reached.all():
                signed = self.classes_.dtype.kind in "if"
                self.transduction_ = self.transduction_.astype(
                    self.classes_.dtype if signed else object
                )
                self.transduction_[~reached] = -1
            self.log_evidence_ = None
            self.evidence_kind_ = "none: the field is an improper prior, and not one on labels"
        remedy = "See reached_. Label some of them, or add edges, as a higher n_neighbors does."
        _ignorance(int((~reached).sum()), len(reached), remedy)
        return self

    def predict_proba(self, X: Any) -> Matrix:
        """Return the average of each row's neighbours in the fit, which is not changed."""
        check_is_fitted(self)
        read = _similarities if self._precomputed else check_inputs
        values, reached = self._extend(read(self, X, reset=False))
        _ignorance(int((~reached).sum()), len(reached), "Label rows near them, and fit again.")
        return values

    def predict_log_proba(self, X: Any) -> Matrix:
        """Return the log of :meth:`predict_proba`: -inf for a class that no path leads to."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _read_labels(self, y: ArrayLike, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        return _labels(self, y, n_rows)

    def log_likelihood(
        self, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the total log predictive probability of ``y``. An unlabelled row adds nothing."""
        logs = self.predict_log_proba(X)
        labels, known = self._read_labels(y, len(logs))
        filled = np.where(known, labels.astype(object), self.classes_[:1].astype(object))
        own = logs[np.arange(len(logs)), known_places(self.classes_, filled)]
        return total_of_rows(np.where(known, own, 0.0), sample_weight)
