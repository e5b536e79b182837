"""Sums, rows and stacks of small matrices, as formulas."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from bayescore.mcmc._arrays.nodes import (
    ONE,
    ZERO,
    Node,
    Operand,
    as_node,
    constant,
    each,
    log,
    make,
    positions,
    spread,
    take,
)


def added(parts: Iterable[Node]) -> Node:
    """In pairs, as each partial sum lists all the leaves that it has."""
    sums = list(parts) or [ZERO]
    while len(sums) > 1:
        sums = [a + b for a, b in zip_longest(sums[::2], sums[1::2], fillvalue=ZERO)]
    return sums[0]


def join(parts: Iterable[tuple[Operand, int]]) -> Node:
    """Nodes of the given sizes, end to end."""
    full = tuple(spread(x, n) for x, n in parts)
    return full[0] if len(full) == 1 else make("join", full, sum(x.size for x in full))


def repeat(x: Node, n: int, k: int) -> Node:
    """Each of n elements, k times."""
    return x if x.size == 1 or k == 1 else take(x, np.arange(n).repeat(k))


def column(x: Node, n: int, k: int, j: int) -> Node:
    return take(x, np.arange(n) * k + j)


def row_sum(x: Node, n: int, k: int) -> Node:
    return x * k if x.size == 1 or k == 1 else make("row_sum", (x,), n, 0, k)


def softmax(x: Node, n: int, k: int) -> Node:
    top, width = x, k
    while width > 1:
        cells, width = np.arange(n * width).reshape(n, width), (width + 1) // 2
        top = each("maximum", take(top, cells[:, :width]), take(top, cells[:, -width:]))
    weights = each("exp", x - repeat(top, n, k))
    return weights / repeat(row_sum(weights, n, k), n, k)


def factored(x: Node, index: Node | None = None, size: int = 1) -> tuple[Node, Node]:
    """(u, v) with x = u[index] × v."""
    if x.size == 1:
        return x, ONE
    if x.op == "take" and x.inputs[1] is index and x.inputs[0].size == size:
        return x.inputs[0], ONE
    if x.op not in ("multiply", "weigh", "divide"):
        return ONE, x
    (a, b), (c, d) = (factored(part, index, size) for part in x.inputs)
    return each(x.op, a, c), each(x.op, b, d)


def summed(x: Operand, n: int, index: Node = ZERO, size: int = 1) -> Node:
    """The sums of n elements by their index. One with a negative index is left out.

    What a sum's terms share is taken outside it, so that the rest is often known from the data.
    """
    x = as_node(x)
    if index.known and index.size == n == size and (index.value == np.arange(n)).all():
        return x
    outside, inside = factored(x, index, size)
    if index.size == 1:
        inside, n = row_sum(inside, 1, n), 1
    if index is not ZERO or size > 1:
        inside = make("scatter", (inside, spread(index, n)), size)
    return each("weigh", inside, outside)


@dataclass(frozen=True)
class Stack:
    """Rows of ``width`` elements, each of which is one of the ``count`` in a table."""

    table: Node
    count: int
    width: int
    which: Node

    @classmethod
    def of(cls, x: Node, n: int, width: int) -> "Stack":
        return cls(x, n, width, positions(n))

    @property
    def spread(self) -> Node:
        return spread(self.table, self.count * self.width)

    def rows(self, index: Operand) -> "Stack":
        return replace(self, which=take(self.which, index))

    def flat(self, n: int) -> Node:
        if self.table.size == 1 or n == self.count == 1:
            return self.table
        if self.width == 1:
            return take(self.table, self.which)
        if self.which.known and n == self.count and self.which is positions(n):
            return self.table
        first = repeat(self.which * self.width, n, self.width)
        return take(self.table, first + np.tile(np.arange(self.width), n))


def apply(matrices: Stack, x: Node, n: int, k: int) -> Node:
    """Each of n matrices times its own vector of k elements."""
    m = matrices.width // k
    return make("apply", (matrices.spread, matrices.which, spread(x, n * k)), n * m, m, k)


def outer(weights: Node, left: Stack, right: Stack, n: int, index: Node, size: int) -> Node:
    """The sums of n weighted outer products by their index."""
    outside, inside = factored(weights)
    m, k = left.width, right.width
    inputs = inside, spread(left.flat(n), n * m), spread(right.flat(n), n * k), index
    return make("outer", inputs, size * m * k, m, k) * outside


@dataclass(frozen=True)
class Squares:
    """n matrices of side k."""

    node: Node
    n: int
    k: int

    def _with(self, node: Node) -> "Squares":
        return replace(self, node=node)

    def _batched(self, op: str) -> "Squares":
        size = self.n * self.k**2
        return self._with(make(op, (spread(self.node, size),), size, 0, self.k))

    @property
    def cells(self) -> np.ndarray:
        return np.arange(self.n * self.k**2).reshape(self.n, self.k, self.k)

    @property
    def T(self) -> "Squares":
        return self._with(take(self.node, self.cells.transpose(0, 2, 1)))

    def stack(self, which: Node) -> Stack:
        return Stack(self.node, self.n, self.k**2, which)

    def __matmul__(self, other: "Squares") -> "Squares":
        which = constant(np.arange(self.n).repeat(self.k))
        return self._with(apply(other.T.stack(which), self.node, self.n * self.k, self.k))

    def masked(self, pattern: np.ndarray) -> "Squares":
        return self._with(each("weigh", np.tile(pattern.ravel(), self.n), self.node))

    def cholesky(self) -> "Squares":
        """From the lower triangle. It has NaN in it unless the matrix is positive definite."""
        return self._batched("cholesky")

    def inverse_triangle(self) -> "Squares":
        return self._batched("invert")

    def inverse(self) -> "Squares":
        root = self.cholesky().inverse_triangle()
        return root.T @ root

    def diagonal(self) -> Node:
        return take(self.node, self.cells.diagonal(axis1=1, axis2=2))

    def log_diagonal_sum(self) -> Node:
        return row_sum(log(self.diagonal()), self.n, self.k)
