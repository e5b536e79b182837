"""The precision matrix and the gradient of a block of Gaussian unknowns, as sparse formulas."""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from bayescore._native import supernodal
from bayescore.mcmc._arrays.algebra import Stack, added, column, join, outer, summed
from bayescore.mcmc._arrays.nodes import ONE, ZERO, Node, constant, make, spread, take
from bayescore.mcmc._arrays.spans import span
from bayescore.mcmc._arrays.structure import Term
from bayescore.mcmc._models.laws import Quadratic

_MOST_PAIRS = 4_000_000  # of the places that two unknown labels can pick


class TooDense(Exception):
    """The matrix or its factor would be too large."""


class Rows(NamedTuple):
    """A factor's share. Its terms' offsets count from the start of the block."""

    quadratic: Quadratic
    terms: list[Term]
    n: int


class Entries(NamedTuple):
    """Values to be added to a matrix at these rows and columns."""

    values: Node
    rows: np.ndarray
    columns: np.ndarray
    mirrored: bool  # whether their transposes are to be added too


def _choices(index: Node) -> tuple[np.ndarray, Node]:
    """The values that an index can take, and which of them each element has."""
    if index.known:
        values, which = np.unique(index.value, return_inverse=True)
        return values.astype(np.intp), constant(which)
    if index.op == "take" and index.inputs[0].known:
        values, table = _choices(index.inputs[0])
        return values, take(table, index.inputs[1])
    low, high, _ = span(index)
    return np.arange(int(low), int(high) + 1), index - low


def _products(weights: Node, a: Term, b: Term, n: int, mirrored: bool) -> Entries:
    """Σᵢ weights[i] aᵢ bᵢ', summed over the rows that fall in the same place."""
    rows, which = _choices(a.index)
    columns = rows
    if b.index is not a.index:
        columns, other = _choices(b.index)
        which = which * len(columns) + other
        if not which.known and len(rows) * len(columns) > _MOST_PAIRS:
            raise TooDense
        pairs, which = (
            _choices(which) if which.known else (np.arange(len(rows) * len(columns)), which)
        )
        rows, columns = rows[pairs // len(columns)], columns[pairs % len(columns)]
    weights = weights * (a.scale * b.scale)
    if len(a.offsets) == len(b.offsets) == 1:
        sums = summed(weights * (a.matrix.flat(n) * b.matrix.flat(n)), n, which, len(rows))
    else:
        sums = outer(weights, a.matrix, b.matrix, n, which, len(rows))
    places = np.add.outer(rows, a.offsets)[:, :, None], np.add.outer(columns, b.offsets)[:, None]
    first, second = np.broadcast_arrays(*places)
    return Entries(sums, first.ravel(), second.ravel(), mirrored)


def gathered(terms: list[Term], n: int) -> list[Term]:
    """With the known columns that every row shares as one matrix, whose products BLAS takes."""
    shared = [t for t in terms if t.index.size == 1 and all(node.known for node in t.nodes)]
    if len(shared) < 2:
        return terms
    offsets = tuple(int(t.index.value[0]) + j for t in shared for j in t.offsets)
    matrix = np.hstack(
        [
            spread(t.matrix.flat(n), n * len(t.offsets)).value.reshape(n, -1)
            * t.scale.value[:, None]
            for t in shared
        ]
    )
    rest = [t for t in terms if t not in shared]
    return [*rest, Term(ZERO, ONE, Stack.of(constant(matrix), n, len(offsets)), offsets)]


def slopes(terms: list[Term], n: int, direction: Node) -> Node:
    """How each of n elements changes when the terms' leaves move in a direction."""
    return added(
        t.scale * column(t.matrix.flat(n), n, len(t.offsets), j) * take(direction, t.index + first)
        for t in terms
        for j, first in enumerate(t.offsets)
    )


def curvatures(rows: Rows) -> list[Entries]:
    weights, n, left, right = rows.quadratic.weights, rows.n, rows.terms, rows.terms
    if isinstance(weights, Stack):
        k = round(weights.width**0.5)
        cells = np.arange(n).reshape(-1, k)
        left = [term.rows(cells.repeat(k)) for term in left]
        right = [term.rows(cells.repeat(k, axis=0)) for term in right]
        weights, n = weights.flat(n // k), n * k
    pairs = combinations_with_replacement(range(len(left)), 2)
    return [_products(weights, left[i], right[j], n, i != j) for i, j in pairs]


def forces(rows: Rows) -> list[Entries]:
    return [_products(rows.quadratic.force, t, Term(ZERO), rows.n, False) for t in rows.terms]


def _collected(entries: list[Entries], values: list[Node], places: np.ndarray, size: int) -> Node:
    joined = join((value, len(each.rows)) for value, each in zip(values, entries, strict=True))
    return summed(joined, len(places), constant(places), size)


class System:
    """Q x = g for the coordinates that ``labels`` number from 0, in an order that keeps Q's factor
    sparse. A label of -1 leaves a coordinate out."""

    def __init__(
        self, curvatures: list[Entries], forces: list[Entries], labels: np.ndarray
    ) -> None:
        self.size = size = int(labels.max()) + 1
        rows, columns = (
            labels[np.concatenate(x)] for x in zip(*(e[1:3] for e in curvatures), strict=True)
        )
        mirrored = np.repeat([e.mirrored for e in curvatures], [len(e.rows) for e in curvatures])
        used = (rows >= 0) & (columns >= 0) & (mirrored | (rows >= columns))
        pairs = np.unique((np.maximum(rows, columns) * size + np.minimum(rows, columns))[used])
        # Least connected first: the groups of a hierarchy, then what they share.
        degrees = np.bincount(np.concatenate(np.divmod(pairs, size)), minlength=size)
        self.order = np.argsort(degrees, kind="stable")
        self.rank = np.argsort(self.order)
        self._codes = self._filled(np.sort(self._coded(*np.divmod(pairs, size))))
        self.starts = np.searchsorted(self._codes, np.arange(size + 1) * size)
        self.columns = self._codes % size
        self.cost = int(np.diff(self.starts)[self.columns].sum())  # of a factorisation, in flops
        places = np.where(used, np.searchsorted(self._codes, self._coded(rows, columns)), -1)
        twice = np.split(
            1.0 + (mirrored & (rows == columns)), np.cumsum([len(e.rows) for e in curvatures])
        )
        values = [e.values * times for e, times in zip(curvatures, twice, strict=False)]
        self.matrix = _collected(curvatures, values, places, len(self._codes))
        rows = labels[np.concatenate([e.rows for e in forces])]
        places = np.where(rows >= 0, self.rank[rows], -1)
        self.gradient = _collected(forces, [e.values for e in forces], places, size)

    def _coded(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rows, columns = self.rank[rows], self.rank[columns]
        return np.maximum(rows, columns) * self.size + np.minimum(rows, columns)

    def _filled(self, codes: np.ndarray) -> np.ndarray:
        size = self.size
        starts = np.searchsorted(codes, np.arange(size + 1) * size)
        most = size + len(codes) + 3_000_000
        if (found := supernodal.Factor(starts, codes % size, most).pattern()) is None:
            raise TooDense
        return np.sort(found[0] * size + found[1])

    def _sparse(self, op: str, matrix: Node, size: int, *vector: Node) -> Node:
        pattern = constant(self.starts, False), constant(self.columns, False)
        return make(op, (spread(matrix, len(self._codes)), *pattern, *vector), size)

    def factor(self) -> Node:
        return self._sparse("factor", self.matrix, len(self._codes))

    def solved(self, op: str, factor: Node, vector: Node) -> Node:
        return self._sparse(op, factor, self.size, spread(vector, self.size))
