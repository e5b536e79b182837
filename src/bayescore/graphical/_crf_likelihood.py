"""A CRF's training set, and its log likelihood with the gradient, by the chain's passes."""

import copy
from bisect import bisect_left
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.workers import Workers, add_each
from bayescore._native import chain, crf
from bayescore.inference._sequences import Run, Sequences

#: The chain takes exp(transitions), which must not underflow.
WIDEST_TRANSITIONS = 650.0

_BLOCK_ENTRIES = 2**16
_MOST_STRETCHES = 4  # of one weight in a group, beyond which weighing row by row is quicker
_PLAIN_TRANSITIONS = 100.0  # within this range, what a filtered probability drops cannot matter


def step_counts(labels: Indices, ends: Indices, frequency: Vector, n_labels: int) -> Matrix:
    """How often each label follows each other. ``frequency`` has a value a row."""
    weights = frequency.copy()
    weights[ends - 1] = 0
    steps = labels * n_labels + np.roll(labels, -1)
    return np.bincount(steps, weights, n_labels**2).astype(float).reshape(n_labels, n_labels)


class Problem:
    """Labelled rows, and which weights exist.

    A point lists the weights of the (feature, label) pairs, and then of the allowed transitions.
    """

    def __init__(
        self,
        X: csr_array,
        labels: Indices,
        ends: Indices,
        frequency: Vector,
        *,
        all_states: bool,
        all_transitions: bool,
        min_freq: float = 0.0,
        present: csr_array | None = None,
    ) -> None:
        """``min_freq`` counts the cells of ``present`` that are not zero; by default, of X."""
        self.X, self.labels, self.ends, self.frequency = X, labels, ends, frequency
        self.n_labels = n = int(labels.max()) + 1
        self.row_frequency = np.repeat(frequency, np.diff(ends, prepend=0))
        require_memory(
            2 * n * len(labels) + 8 * n * n + 40 * (n * X.shape[1] if all_states else 0),
            f"A CRF on {len(labels):,} positions, {X.shape[1]:,} features and {n:,} labels",
            "Use fewer of them, and leave all_possible_states off.",
        )
        self.columns = columns = X.tocsc()
        # A copy, as summing the duplicates works in place.
        seen = csr_array(
            (np.ones(X.nnz, bool), labels[columns.indices], columns.indptr.copy()),
            shape=(X.shape[1], n),
        )
        if all_states:
            seen = csr_array(np.outer(np.diff(seen.indptr) > 0, np.ones(n, bool)))
        if min_freq:
            marks = csr_array((self.row_frequency, labels, np.arange(len(labels) + 1)))
            seen = csr_array(((X if present is None else present) != 0).T @ marks >= min_freq)
        seen.sum_duplicates()
        self.first, self.pair_labels = seen.indptr.astype(np.int64), seen.indices.astype(np.int32)
        self.pair_features = np.repeat(np.arange(X.shape[1]), np.diff(self.first))
        self.pairs = crf.Pattern(self.first, self.pair_labels, n)
        self.rows = crf.Pattern(X.indptr, X.indices, X.shape[1])
        self.steps = step_counts(labels, ends, self.row_frequency, n)
        self.allowed = ((self.steps > 0) | all_transitions) & (self.steps >= min_freq)
        self.n_pairs = len(self.pair_labels)
        self.size = self.n_pairs + int(self.allowed.sum())

    def transitions(self, point: Vector) -> Matrix:
        matrix = np.zeros(self.allowed.shape)
        matrix[self.allowed] = point[self.n_pairs :]
        return matrix

    def with_rows(self, X: csr_array) -> Self:
        """The same weights on other values of the features."""
        other = copy.copy(self)
        other.X = X = X.sorted_indices()
        other.columns = X.tocsc()
        other.rows = crf.Pattern(X.indptr, X.indices, X.shape[1])
        return other


class Loss:
    """Minus the weighted log likelihood. Sequences of equal weight should lie together."""

    def __init__(self, problem: Problem, pool: Workers) -> None:
        self.problem, self._pool = problem, pool
        ends, columns = problem.ends, problem.columns
        self._sequences = Sequences(ends, problem.n_labels)
        # The passes give totals, so they take a stretch of sequences with one weight.
        changes = ends[:-1][np.diff(problem.frequency) != 0].tolist()
        stops = sorted({0, *changes, *(group.stop for group in self._sequences.groups)})
        self._stretches = [slice(*pair) for pair in pairwise(stops)]
        self._groups: list[slice] = []
        for group in self._sequences.groups:
            own = self._stretches[bisect_left(stops, group.start) : bisect_left(stops, group.stop)]
            whole = len(own) > _MOST_STRETCHES and len(self._sequences.segments(group)) == 1
            self._groups += [group] if whole else own
        self._changes = np.array(changes, np.intp)
        self._columns = crf.Pattern(columns.indptr, columns.indices, columns.shape[0])
        cuts = np.flatnonzero(np.diff(columns.indptr // _BLOCK_ENTRIES)) + 1
        self._features = list(pairwise(sorted({0, *cuts.tolist(), columns.shape[1]})))
        self._values = columns.data * problem.row_frequency[columns.indices]
        self.marginals = np.zeros((len(problem.labels), problem.n_labels))
        self.marginals[np.arange(len(problem.labels)), problem.labels] = 1
        self._counts = self._totals(self._values, self.marginals, problem.steps)
        # A full table of weights is quicker to read, if it is not much larger than the data.
        shape = columns.shape[1], -(-problem.n_labels // 4) * 4
        self._table = np.zeros(shape) if shape[0] * shape[1] <= 4 * columns.nnz else None
        self._cells = problem.pair_features * shape[1] + problem.pair_labels

    def _totals(self, values: Vector, table: Matrix, steps: Matrix) -> Vector:
        problem, out = self.problem, np.empty(self.problem.size)
        states, out[problem.n_pairs :] = out[: problem.n_pairs], steps[problem.allowed]
        self._pool.each(
            lambda block: crf.totals(self._columns, values, problem.pairs, table, *block, states),
            self._features,
        )
        return out

    def _weigh_rows(self, run: Run, matrix: Matrix) -> tuple[float, Matrix]:
        """The log partition and the expected steps of one segment whose weights vary."""
        (rows,) = run.forward()
        scores, smoothed = run.room(rows), self.marginals[rows]
        run.sweep.filtered(filtered := np.empty_like(smoothed))
        run.sweep.smooth(np.zeros(len(matrix)), smoothed)
        frequency = self.problem.row_frequency[rows]
        starts = self._sequences.within(self._sequences.starts, rows)
        predicted = np.empty_like(filtered)
        np.matmul(filtered[:-1], matrix, out=predicted[1:])
        predicted[starts] = 1
        # filtered = predicted × exp(score) / normaliser, and the likeliest label loses no digits.
        top = np.arange(len(filtered)), filtered.argmax(axis=1)
        log_partition = frequency @ (scores[top] + np.log(predicted[top] / filtered[top]))
        ratios = np.divide(smoothed, predicted, out=predicted)
        ratios[starts] = 0
        filtered *= frequency[:, None]
        return float(log_partition), matrix * (filtered[:-1].T @ ratios[1:])

    def __call__(self, point: Vector) -> tuple[float, Vector]:
        """The value and the gradient. The value is infinite beyond the chain's range."""
        problem, n = self.problem, self.problem.n_labels
        transitions, weights = problem.transitions(point), point[: problem.n_pairs]
        if not np.ptp(transitions) < WIDEST_TRANSITIONS:
            return np.inf, point
        top = transitions.max()
        tables = chain.Chain(np.ones(n), matrix := np.exp(transitions - top))
        if self._table is not None:
            self._table.reshape(-1)[self._cells] = weights
        # Large weights cancel each other, which loses less a row at a time than in the totals.
        relative = np.abs(weights).max(initial=0) > 1e3
        rest = slice(problem.n_pairs if relative else 0, None)

        def emissions(rows: slice, room: Matrix) -> Matrix:
            if self._table is None:
                crf.scores(problem.rows, problem.X.data, problem.pairs, weights, rows.start, room)
            else:
                crf.dense_scores(problem.rows, problem.X.data, self._table, rows.start, room)
            if relative:
                room -= np.take_along_axis(room, problem.labels[rows, None], axis=1)
            return room

        def work(rows: slice) -> tuple[float, Matrix]:
            run = Run(tables, emissions, self._sequences, rows, pool=self._pool)
            if len(self._sequences.within(self._changes, slice(rows.start + 1, rows.stop))):
                return self._weigh_rows(run, matrix)
            later, steps = np.zeros(n), np.zeros((n, n))
            for segment in run.backward():
                steps += run.sweep.smooth(later, self.marginals[segment])
                later = self.marginals[segment.start]
            frequency = problem.row_frequency[rows.start]
            return frequency * run.log_probability, frequency * steps

        groups = self._groups if np.ptp(transitions) < _PLAIN_TRANSITIONS else self._stretches
        log_partition, steps = self._pool.total(work, add_each, groups, backlog=64)
        value = log_partition + top * problem.steps.sum() - point[rest] @ self._counts[rest]
        return value, self._totals(self._values, self.marginals, steps) - self._counts
